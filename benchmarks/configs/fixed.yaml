# One fixed setting for every task, close to the defaults of ML-Agents.
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256
    buffer_size: 4096
    learning_rate: 3.0e-4
    learning_rate_schedule: linear
    beta: 5.0e-3
    epsilon: 0.2
    lambd: 0.95
    num_epoch: 3
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
  reward_signals:
    extrinsic:
      gamma: 0.99
      strength: 1.0
  max_steps: 500000
  time_horizon: 64
  summary_freq: 10000
