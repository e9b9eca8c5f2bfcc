behaviors:
  Runner:
    max_steps: 320
    summary_freq: 200
    time_horizon: 16
    hyperparameters: {batch_size: 32, buffer_size: 128, num_epoch: 1, learning_rate: 0.01}
    network_settings:
      hidden_units: 4
      num_layers: 1
      normalize: true
      memory: {memory_size: 4, sequence_length: 2}
environment_parameters:
  height:
    curriculum:
      - name: low
        value: 1
        completion_criteria: {behavior: Runner, threshold: 0.5, min_lesson_length: 20}
      - name: high
        value: 2
        completion_criteria: {behavior: Runner, threshold: 2, min_lesson_length: 20}
      - {name: highest, value: 3}
env_settings: {seed: 1}
