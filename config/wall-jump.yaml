# Vault two kinds of wall. The heights come from curricula/wall-jump.
behaviors:
  SmallWallJump:
    hyperparameters: auto
    max_steps: 80000
    summary_freq: 10000
  BigWallJump:
    hyperparameters: auto
    max_steps: 80000
    summary_freq: 10000
