# The Stable-Baselines3 zoo's PPO settings. The task needs `pip install box2d pygame-ce`.
behaviors:
  LunarLander-v3:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 16384
      learning_rate: 0.0003
      beta: 0.01
      epsilon: 0.2
      lambd: 0.98
      num_epoch: 4
      learning_rate_schedule: constant
      beta_schedule: constant
      epsilon_schedule: constant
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
        gamma: 0.999
        strength: 1.0
    max_steps: 1000000
    time_horizon: 1024
    summary_freq: 50000
env_settings:
  num_envs: 16
