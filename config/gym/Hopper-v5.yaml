# The task needs `pip install "gymnasium[mujoco]"`.
behaviors:
  Hopper-v5:
    hyperparameters: auto
    max_steps: 300000
    summary_freq: 10000
env_settings:
  num_envs: 8
