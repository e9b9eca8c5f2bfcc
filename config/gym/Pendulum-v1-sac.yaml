# Swing a pendulum up with SAC, taking a gradient step for every decision.
behaviors:
  Pendulum-v1:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 20000
      buffer_init_steps: 0
      learning_rate: 0.001
      learning_rate_schedule: constant
      tau: 0.005
      steps_per_update: 1
      init_entcoef: 1.0
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 20000
    time_horizon: 50
    summary_freq: 2000
