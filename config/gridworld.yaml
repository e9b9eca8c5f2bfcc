# Find the goal through a camera.
behaviors:
  GridWorld:
    hyperparameters: auto
    max_steps: 40000
    summary_freq: 5000
