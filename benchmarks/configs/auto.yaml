default_settings:
  hyperparameters: auto
