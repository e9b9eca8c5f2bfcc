"""Converters from the config formats of older ML-Agents releases."""
