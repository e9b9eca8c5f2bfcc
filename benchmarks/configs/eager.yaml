# One fixed setting for every task, which updates sooner and for longer than fixed.yaml.
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    learning_rate: 6.0e-4
    learning_rate_schedule: constant
    beta: 1.0e-3
    epsilon: 0.2
    lambd: 0.9
    num_epoch: 10
    joint_ratio: true
    max_grad_norm: 0.5
    normalize_rewards: true
    target_kl: 0.04
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
    scale_actions: false
    initial_log_sigma: -0.7
  reward_signals:
    extrinsic:
      gamma: 0.99
      strength: 1.0
  time_horizon: 64
  summary_freq: 10000
