# The task needs `pip install "gymnasium[mujoco]"`.
behaviors:
  Hopper-v5:
    hyperparameters: auto
    max_steps: auto
    summary_freq: 10000
env_settings:
  num_envs: 8
