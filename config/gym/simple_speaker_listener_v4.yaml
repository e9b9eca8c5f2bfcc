# pettingzoo:mpe2.simple_speaker_listener_v4 (`pip install mpe2`). The speaker sees the goal and
# cannot move; the listener moves and cannot see it. An episode lasts 25 steps.
behaviors:
  listener: &both
    trainer_type: ppo
    hyperparameters: &ppo
      batch_size: 200
      buffer_size: 800
      learning_rate: 0.003
      beta: 0.01
      epsilon: 0.2
      lambd: 0.8
      num_epoch: 6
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
        gamma: 0.85
        strength: 1.0
    max_steps: 600000
    time_horizon: 25
    summary_freq: 20000
  speaker:
    <<: *both
    hyperparameters:
      <<: *ppo
      batch_size: 800 # its critic sees only the goal, so its advantages are mostly noise
      buffer_size: 3200
      beta: 0.0 # until it settles on a code, there is nothing for the listener to learn
env_settings:
  num_envs: 32
