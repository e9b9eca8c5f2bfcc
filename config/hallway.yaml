# Remember a sign. Without the memory section, the agent can only guess.
behaviors:
  Hallway:
    hyperparameters: auto
    max_steps: 20000
    summary_freq: 2000
    network_settings:
      memory:
        sequence_length: 16
        memory_size: 128
