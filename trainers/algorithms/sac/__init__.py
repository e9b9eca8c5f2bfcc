"""Soft actor-critic: its networks, losses, replay store and pace."""
