# The settings that train any behavior when no other config is given.
# Copy this file to start your own; docs/reference/settings.md describes every key.

default_settings:
  hyperparameters: auto # see docs/guides/auto.md
  max_steps: auto # until it stops improving; or decisions, summed over all agents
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
