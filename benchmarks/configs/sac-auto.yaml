default_settings:
  trainer_type: sac
  hyperparameters: auto
