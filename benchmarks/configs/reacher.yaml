# Follow two targets with twenty joints, with a network of the size of Unity's Crawler.
behaviors:
  Reacher:
    trainer_type: ppo
    hyperparameters:
      batch_size: 2048
      buffer_size: 10240
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.9
      num_epoch: 3
      learning_rate_schedule: linear
    network_settings:
      normalize: true
      hidden_units: 512
      num_layers: 3
    reward_signals:
      extrinsic:
        gamma: 0.9
        strength: 1.0
    max_steps: 300000
    time_horizon: 1000
    summary_freq: 10000
    threaded: true # reaches a score about a tenth sooner; turn it off for a seed to repeat
