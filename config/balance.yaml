# Keep a ball on a platform.
behaviors:
  Balance:
    hyperparameters: auto
    max_steps: 60000
    summary_freq: 5000
