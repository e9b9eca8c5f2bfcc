"""The training loop, its learners and its curriculum."""
