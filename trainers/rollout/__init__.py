"""Acting in the game and cutting what happens into trajectories."""
