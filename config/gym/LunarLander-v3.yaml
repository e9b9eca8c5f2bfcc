# The Stable-Baselines3 zoo's PPO settings, with normalizing and more updates, for a shorter run.
# The task needs `pip install box2d pygame-ce`.
behaviors:
  LunarLander-v3:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 0.001
      beta: 0.01
      epsilon: 0.2
      lambd: 0.98
      num_epoch: 8
      learning_rate_schedule: linear
      beta_schedule: constant
      epsilon_schedule: constant
      joint_ratio: true
      max_grad_norm: 0.5
      normalize_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
      activation: tanh
    reward_signals:
      extrinsic:
        gamma: 0.999
        strength: 1.0
    max_steps: 600000
    time_horizon: 256
    summary_freq: 50000
env_settings:
  num_envs: 16
