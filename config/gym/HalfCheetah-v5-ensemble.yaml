# A model ensemble, with larger models and more exploration than its defaults.
# The task needs `pip install "gymnasium[mujoco]"`.
behaviors:
  HalfCheetah-v5:
    trainer_type: ensemble
    hyperparameters:
      beta: 0.015
      action_noise: 0.2
      steps_per_round: 1000
      round_growth: 0.01
      model_hidden_units: 192
      model_num_layers: 3
      model_learning_rate: 0.001
      model_batch_size: 128
      model_patience: 400
      model_max_steps: 1500
      rollout_length: 10
      max_updates: 24
      vote_length: 40
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 10000000
    summary_freq: 5000
