"""What a saved model has learned: the inputs that it relies on, and its episodes step by step."""
