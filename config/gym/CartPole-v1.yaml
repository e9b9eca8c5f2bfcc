# The Stable-Baselines3 zoo's PPO settings. Epsilon falls to 0.1 here, and to 0 there.
behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 256
      learning_rate: 0.001
      beta: 0.0
      epsilon: 0.2
      lambd: 0.8
      num_epoch: 20
      learning_rate_schedule: linear
      beta_schedule: constant
      epsilon_schedule: linear
      joint_ratio: true
      max_grad_norm: 0.5
      normalize_rewards: false
    network_settings:
      normalize: false
      hidden_units: 64
      num_layers: 2
      activation: tanh
    reward_signals:
      extrinsic:
        gamma: 0.98
        strength: 1.0
    max_steps: 100000
    time_horizon: 32
    summary_freq: 5000
env_settings:
  num_envs: 8
