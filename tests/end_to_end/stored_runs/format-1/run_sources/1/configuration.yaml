default_settings: null
behaviors:
  Runner:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 128
      learning_rate: 0.01
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 1
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
      shared_critic: false
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory:
        sequence_length: 2
        memory_size: 4
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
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
    max_steps: 320
    time_horizon: 16
    summary_freq: 200
    keep_checkpoints: 5
    even_checkpoints: false
    checkpoint_interval: 500000
    threaded: false
    self_play: null
    behavioral_cloning: null
environment_parameters:
  height:
    curriculum:
    - name: low
      value:
        sampler_type: constant
        sampler_parameters:
          value: 1.0
          seed: -1
      completion_criteria:
        behavior: Runner
        measure: reward
        threshold: 0.5
        min_lesson_length: 20
        signal_smoothing: true
        require_reset: false
    - name: high
      value:
        sampler_type: constant
        sampler_parameters:
          value: 2.0
          seed: -1
      completion_criteria:
        behavior: Runner
        measure: reward
        threshold: 2.0
        min_lesson_length: 20
        signal_smoothing: true
        require_reset: false
    - name: highest
      value:
        sampler_type: constant
        sampler_parameters:
          value: 3.0
          seed: -1
      completion_criteria: null
env_settings:
  env_path: null
  env_args: null
  base_port: 5005
  editor_port: 39875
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
  run_id: ppo
  results_dir: results
  resume: false
  force: false
  initialize_from: null
  inference: false
torch_settings:
  device: null
debug: false
