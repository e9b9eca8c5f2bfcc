# wall-jump with no lessons to write: each wall rises for as long as it is being crossed.
default_settings:
  hyperparameters: auto
  max_steps: 80000
  summary_freq: 10000

environment_parameters:
  small_wall_height: {easy: 0.4, hard: 3.0, target: 0.5, behavior: SmallWallJump}
  big_wall_height: {easy: 0.3, hard: 5.0, target: 0.5, behavior: BigWallJump}
