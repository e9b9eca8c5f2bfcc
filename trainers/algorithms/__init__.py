"""Learning algorithms: pure losses, and trainers that apply them."""

import trainers.networks  # noqa: F401 (prepares for TensorFlow's import)
