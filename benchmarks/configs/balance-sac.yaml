# Keep a ball on a platform, with SAC. These are the settings of Unity's 3DBall example, but for a
# higher learning rate and a lower init_entcoef, which nearly halve the steps that it takes.
behaviors:
  Balance:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 200000
      buffer_init_steps: 0
      learning_rate: 0.001
      learning_rate_schedule: constant
      tau: 0.005
      steps_per_update: 10
      init_entcoef: 0.1
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 32000
    time_horizon: 1000
    summary_freq: 4000
