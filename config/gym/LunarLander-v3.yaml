# The task needs `pip install box2d pygame-ce`.
behaviors:
  LunarLander-v3:
    hyperparameters: auto
    max_steps: 300000
    summary_freq: 10000
env_settings:
  num_envs: 8
