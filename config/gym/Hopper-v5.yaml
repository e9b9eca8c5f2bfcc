# Tianshou's MuJoCo PPO settings for half the steps. Advantages are computed once and standardized,
# and the value loss weighs 0.5, not 0.25. The task needs `pip install "gymnasium[mujoco]"`.
behaviors:
  Hopper-v5:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 2048
      learning_rate: 0.0003
      beta: 0.0
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 10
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
      initial_log_sigma: -0.5
      scale_actions: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 500000
    time_horizon: 256
    summary_freq: 50000
env_settings:
  num_envs: 8
