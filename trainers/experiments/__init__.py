"""Reports on runs, and hyperparameter sweeps."""
