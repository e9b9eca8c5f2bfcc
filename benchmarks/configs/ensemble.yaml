default_settings:
  trainer_type: ensemble
