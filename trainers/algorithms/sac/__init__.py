"""Soft actor-critic (SAC; Haarnoja et al., 2018): networks, losses and replay buffer."""
