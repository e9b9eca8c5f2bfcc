"""Brainyard: a trainer for Unity ML-Agents games."""
