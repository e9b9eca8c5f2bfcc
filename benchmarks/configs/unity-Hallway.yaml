# The numbers of Unity's sample config for Hallway.
default_settings:
  hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 3.0e-4, beta: 0.03}
  network_settings: {hidden_units: 128, num_layers: 2}
  time_horizon: 64
