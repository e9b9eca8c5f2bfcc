"""Learning algorithms: pure losses, and trainers that apply them."""
