# The settings that train any behavior when no other config is given.
# Copy this file to start your own; docs/reference/settings.md describes every key.

default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256 # decisions in one gradient step
    buffer_size: 4096 # decisions collected between updates
    learning_rate: 3.0e-4
    learning_rate_schedule: linear
    beta: 5.0e-3 # more keeps the agent exploring for longer
    epsilon: 0.2
    lambd: 0.95
    num_epoch: 3
  network_settings:
    normalize: true # so that observations can be on any scale
    hidden_units: 128
    num_layers: 2
  reward_signals:
    extrinsic:
      gamma: 0.99
      strength: 1.0
  max_steps: 500000 # decisions, summed over all agents
  time_horizon: 64
  summary_freq: 10000

# A section under the name in Unity's Behavior Parameters changes the defaults for that behavior:
#
# behaviors:
#   MyBehavior:
#     max_steps: 2000000
#     network_settings:
#       memory:
#         sequence_length: 64
#         memory_size: 128
