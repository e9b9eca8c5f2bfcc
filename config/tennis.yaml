# Learn a game of two sides by playing against earlier selves.
behaviors:
  Tennis:
    hyperparameters: auto
    max_steps: 60000
    summary_freq: 5000
    self_play:
      save_steps: 4000
      team_change: 20000
      swap_steps: 2000
      window: 10
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
