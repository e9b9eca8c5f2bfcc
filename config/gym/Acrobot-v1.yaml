behaviors:
  Acrobot-v1:
    hyperparameters: auto
    max_steps: 150000
    summary_freq: 10000
env_settings:
  num_envs: 8
