# Learn a game of two sides by playing against earlier selves.
behaviors:
  Tennis:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 0.002
      beta: 0.005
      epsilon: 0.2
      lambd: 0.8
      num_epoch: 3
      learning_rate_schedule: constant
    network_settings:
      normalize: false
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.9
        strength: 1.0
    max_steps: 60000
    time_horizon: 64
    summary_freq: 5000
    self_play:
      save_steps: 4000
      team_change: 20000
      swap_steps: 2000
      window: 10
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
