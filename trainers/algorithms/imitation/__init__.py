"""Imitation learning: demonstrations as trajectories, and behavioral cloning (BC)."""
