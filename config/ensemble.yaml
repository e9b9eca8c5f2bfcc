# Learn any behavior with vector observations from few real steps; see docs/guides/ensemble.md.
default_settings:
  trainer_type: ensemble
  max_steps: 20000
