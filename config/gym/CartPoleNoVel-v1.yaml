# CartPole with its velocities hidden, on the Stable-Baselines3 zoo's recurrent PPO settings.
# The dense layer comes before the 64-unit LSTM here, and after it there.
behaviors:
  CartPoleNoVel-v1:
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
      normalize_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 1
      activation: relu
      memory:
        sequence_length: 32
        memory_size: 128
    reward_signals:
      extrinsic:
        gamma: 0.98
        strength: 1.0
    max_steps: 100000
    time_horizon: 32
    summary_freq: 5000
env_settings:
  num_envs: 8
