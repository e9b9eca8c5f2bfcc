"""Searching for good settings. Only `tuning.py` and `nodes.py` use Ray."""
