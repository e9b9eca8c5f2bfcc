# One of three must die for the others to escape. With `trainer_type: ppo`, none of them will.
behaviors:
  Dungeon:
    trainer_type: poca
    hyperparameters: auto
    max_steps: 20000
    summary_freq: 2000
