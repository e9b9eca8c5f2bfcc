behaviors:
  Pendulum-v1:
    hyperparameters: auto
    max_steps: 100000
    summary_freq: 5000
env_settings:
  num_envs: 8
