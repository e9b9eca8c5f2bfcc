"""The run folder: saving checkpoints and models into it, and reading it back."""
