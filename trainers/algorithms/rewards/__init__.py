"""Reward signals: the game's reward, and those that a model adds to it."""
