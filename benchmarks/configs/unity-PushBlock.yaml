# The numbers of Unity's sample config for PushBlock.
default_settings:
  hyperparameters: {batch_size: 128, buffer_size: 2048, learning_rate: 3.0e-4, beta: 0.01}
  network_settings: {hidden_units: 256, num_layers: 2}
  time_horizon: 64
