# SAC as in ML-Agents, at the batch, rate and pace of `auto`.
default_settings:
  trainer_type: sac
  hyperparameters:
    batch_size: 128
    buffer_size: 1000000
    buffer_init_steps: 1000
    learning_rate: 0.001
    steps_per_update: 4
    init_entcoef: 0.2
    tau: 0.01
  network_settings:
    normalize: true
    hidden_units: 128
  time_horizon: 16
  threaded: true
