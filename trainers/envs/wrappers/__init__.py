"""A game as an environment for other libraries: Gymnasium and PettingZoo."""
