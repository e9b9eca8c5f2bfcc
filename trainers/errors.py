"""Failures that the user can act on. The command line prints them without a traceback."""


class BrainyardError(Exception):
    """Base of every error whose message is written for the user."""


class SettingsError(BrainyardError):
    """A config, curriculum or flag is wrong, or does not fit the game."""


class GameError(BrainyardError):
    """The game could not be started, broke the protocol, or cannot go on."""


class ModelError(BrainyardError):
    """A model or checkpoint is missing, unreadable, or does not fit the behavior."""


class OutputError(BrainyardError):
    """The run folder cannot be used or written."""
