"""Learning algorithms: pure losses, and trainers that apply them."""

from trainers.networks.loading import load_tensorflow

load_tensorflow()
