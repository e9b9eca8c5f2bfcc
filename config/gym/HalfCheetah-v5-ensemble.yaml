# A model ensemble, with larger models and rounds than its defaults.
# The task needs `pip install "gymnasium[mujoco]"`.
behaviors:
  HalfCheetah-v5:
    trainer_type: ensemble
    hyperparameters:
      steps_per_round: 1000
      round_growth: 0.05
      model_hidden_units: 128
      model_learning_rate: 0.001
      model_batch_size: 128
      rollout_length: 10
      vote_length: 40
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 10000000
    summary_freq: 5000
