"""A run's record: `run.json`, and the settings, project, build and machine that it names."""
