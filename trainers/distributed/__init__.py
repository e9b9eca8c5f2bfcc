"""Collectors on other cores and machines, as Ray actors. Nothing here imports TensorFlow."""
