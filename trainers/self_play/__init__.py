"""Brains that play against each other: self-play in training, and matches between models."""
