"""Failures that the user can act on. The command line prints them without a traceback."""

from collections.abc import Collection
from importlib.util import find_spec
from typing import Self

from trainers.errors.advice import suggestion


class BrainyardError(Exception):
    """Base of every error whose message is written for the user."""

    def suggest(self, purpose: str, *options: str, without: Collection[str] = ()) -> Self:
        """Add the running command, with other options, for the command line to print.

        It is a note, so that the message which a run's record stores is only the cause.
        """
        if text := suggestion(purpose, *options, without=without):
            self.add_note(text)
        return self


class SettingsError(BrainyardError):
    """A config, curriculum or flag is wrong, or does not fit the game."""


class GameError(BrainyardError):
    """The game could not be started, broke the protocol, or cannot go on."""


class ModelError(BrainyardError):
    """A model or checkpoint is missing, unreadable, or does not fit the behavior."""


class ChangedNetworkError(ModelError):
    """A run cannot resume, since the game or the settings now call for another network."""


class MissingPackageError(BrainyardError):
    """A feature needs an optional package."""


class OutputError(BrainyardError):
    """The run folder cannot be used or written."""


def require_package(package: str, extra: str) -> None:
    """Raise an error, with the command that installs it, if an optional package is missing."""
    if find_spec(package) is None:
        alone = "" if extra == "ray" else f"`pip install {package}`, or "  # Ray is pinned
        raise MissingPackageError(
            f"This needs {package}, which is not installed. "
            f'Run {alone}`pip install ".[{extra}]"` in a clone of Brainyard.'
        )
