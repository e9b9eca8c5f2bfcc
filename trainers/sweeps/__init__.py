"""Searching for good settings. Only `tuning.py` and `launch.py` use Ray."""
