"""Finding out why a behavior will not learn. Nothing here needs TensorFlow."""
