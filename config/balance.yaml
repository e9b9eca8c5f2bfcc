# Keep a ball on a platform.
behaviors:
  Balance:
    hyperparameters: auto
    max_steps: auto
    summary_freq: 5000
