# The Stable-Baselines3 zoo's PPO settings, with Gaussian noise in place of its state-dependent
# exploration. An action of 1 is a torque of 2, so the noise starts at one unit of torque.
behaviors:
  Pendulum-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 4096
      learning_rate: 0.001
      beta: 0.0
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 10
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
      initial_log_sigma: -0.7
      scale_actions: false
    reward_signals:
      extrinsic:
        gamma: 0.9
        strength: 1.0
    max_steps: 100000
    time_horizon: 1024
    summary_freq: 5000
env_settings:
  num_envs: 4
