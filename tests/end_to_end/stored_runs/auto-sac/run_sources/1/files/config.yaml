behaviors:
  Runner:
    trainer_type: sac
    hyperparameters: auto
    network_settings: {hidden_units: 4}
    max_steps: 1200
    summary_freq: 400
environment_parameters:
  height: {easy: 1, hard: 3, target: 0.5, min_lesson_length: 200}
env_settings: {seed: 1}
