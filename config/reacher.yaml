# Follow two targets with twenty joints.
behaviors:
  Reacher:
    hyperparameters: auto
    max_steps: 300000
    summary_freq: 10000
