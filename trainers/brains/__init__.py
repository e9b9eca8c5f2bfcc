"""A run's brains: where each one comes from, and the thread on which it learns."""
