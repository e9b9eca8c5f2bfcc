# One reward, far away. Without the curiosity section, the agent seldom finds it.
behaviors:
  Maze:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1536
      learning_rate: 0.002
      beta: 0.02
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: constant
    network_settings:
      normalize: false
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
      curiosity:
        gamma: 0.9
        strength: 0.1
        learning_rate: 0.001
        network_settings:
          hidden_units: 32
          num_layers: 1
    max_steps: 160000
    time_horizon: 64
    summary_freq: 10000
