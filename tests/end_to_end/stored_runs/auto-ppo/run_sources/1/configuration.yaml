default_settings: null
behaviors:
  Runner:
    trainer_type: ppo
    hyperparameters:
      auto: true
    network_settings:
      hidden_units: 4
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    max_steps: 1600
    summary_freq: 400
    keep_checkpoints: 5
    even_checkpoints: false
    checkpoint_interval: 500000
    self_play: null
    behavioral_cloning: null
environment_parameters:
  height:
    easy: 1.0
    hard: 3.0
    target: 0.5
    behavior: '*'
    statistic: null
    min_lesson_length: 200
env_settings:
  env_path: null
  env_args: null
  base_port: 5005
  editor_port: 41971
  num_envs: 1
  num_areas: 1
  timeout_wait: 60.0
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60.0
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
checkpoint_settings:
  run_id: auto-ppo
  results_dir: results
  resume: false
  force: false
  initialize_from: null
  inference: false
torch_settings:
  device: null
debug: false
