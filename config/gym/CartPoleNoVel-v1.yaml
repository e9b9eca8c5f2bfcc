# CartPole with its velocities hidden. A velocity is a small difference between two positions, so
# short sequences will do, but the weights must grow large: hence the high learning rate.
behaviors:
  CartPoleNoVel-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.002
      beta: 0.0
      epsilon: 0.2
      lambd: 0.9
      num_epoch: 10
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
      activation: tanh
      memory:
        sequence_length: 8
        memory_size: 64
    reward_signals:
      extrinsic:
        gamma: 0.98
        strength: 1.0
    max_steps: 100000
    time_horizon: 64
    summary_freq: 5000
env_settings:
  num_envs: 8
