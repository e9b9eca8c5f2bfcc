# pettingzoo:mpe2.simple_speaker_listener_v4 (`pip install mpe2`). The speaker sees the goal and
# cannot move; the listener moves and cannot see it. An episode lasts 25 steps.
behaviors:
  speaker: &both
    trainer_type: ppo
    hyperparameters:
      batch_size: 400
      buffer_size: 1600
      learning_rate: 0.0007
      beta: 0.01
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
    reward_signals:
      extrinsic:
        gamma: 0.95
        strength: 1.0
    max_steps: 500000
    time_horizon: 25
    summary_freq: 25000
  listener: *both
env_settings:
  num_envs: 64
