"""The registry of trainers, image encoders, reward signals and statistics writers.

Each is declared by a record, which `find` looks up by a built-in name, by the name of an entry
point, or as `module:Name`. Only the plug-in that is asked for is imported, and its `factory` only
when it is built, so settings can be checked without TensorFlow.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from trainers.errors import BrainyardError, SettingsError
from trainers.settings.base import Section
from trainers.settings.hints import nearest


class PluginError(SettingsError, ValueError):
    """A plug-in is unknown or broken. As a `ValueError`, it is reported at its line of a config."""


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What every kind of plug-in declares."""

    factory: str | Callable[..., Any]  # a class or function, or its `module:Name`
    settings: type[Section] = Section  # the model that checks its section of the config

    kind: ClassVar[str]
    group: ClassVar[str]  # of entry points
    built_in: ClassVar[str]  # where Brainyard's own records are, as a dict by name

    @classmethod
    def names(cls) -> list[str]:
        """List the built-in and installed plug-ins of this kind, importing none of them."""
        installed = sorted(entry_points(group=cls.group).names)
        return list(dict.fromkeys([*resolve_name(cls.built_in), *installed]))

    @classmethod
    def find(cls, name: str) -> Self:
        """Return the record that a config means by `name`, or raise `PluginError`."""
        record = resolve_name(cls.built_in).get(name)
        if record is None:
            reference = name if ":" in name else cls._entry_point(name)
            with cls.blame(name, "cannot be loaded"):
                record = _import(reference, from_working_directory=":" in name)
        if not isinstance(record, cls):
            raise PluginError(
                f"The {cls.kind} {name!r} should be a trainers.plugins.{cls.__name__}, "
                f"found {record!r}."
            )
        return record

    @classmethod
    def build(cls, name: str, *arguments: object) -> Any:
        """Call the factory of the plug-in `name`."""
        record = cls.find(name)
        with cls.blame(name, "cannot be built"):
            return resolve(record.factory)(*arguments)

    @classmethod
    @contextmanager
    def blame(cls, name: str, failure: str = "failed") -> Iterator[None]:
        """Turn a failure of a user's plug-in into a `PluginError` that names it."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, BrainyardError) or name in resolve_name(cls.built_in):
                raise
            problem = f"{type(error).__name__}: {error}"
            raise PluginError(f"The {cls.kind} {name!r} {failure}: {problem}") from error

    @classmethod
    def _entry_point(cls, name: str) -> str:
        references = sorted({each.value for each in entry_points(group=cls.group, name=name)})
        if not references:
            raise PluginError(
                f"No {cls.kind} is named {name!r}; {nearest(name, cls.names())} "
                "A plug-in must be installed, or named as module:Name."
            )
        if len(references) > 1:
            raise PluginError(
                f"Several packages have a {cls.kind} {name!r}. Write {' or '.join(references)}."
            )
        return references[0]


@dataclass(frozen=True, kw_only=True)
class TrainerPlugin(Plugin):
    """A `trainer_type`. `factory(context)` returns a `Trainer`; `settings` is `hyperparameters`."""

    kind = "trainer"
    group = "brainyard.trainers"
    built_in = "trainers.settings.behavior:TRAINERS"


@dataclass(frozen=True, kw_only=True)
class EncoderPlugin(Plugin):
    """A `vis_encode_type`, whose `factory` builds the layers that encode one image sensor."""

    smallest_side: int = 1  # of the images that it takes, in pixels
    convolves: bool = True  # on a CPU, convolutions are several times faster without XLA

    kind = "encoder"
    group = "brainyard.encoders"
    built_in = "trainers.settings.network:ENCODERS"


@dataclass(frozen=True, kw_only=True)
class RewardSignalPlugin(Plugin):
    """A key of `reward_signals`. `factory(context, network)` returns a `RewardProvider`."""

    kind = "reward signal"
    group = "brainyard.reward_signals"
    built_in = "trainers.settings.behavior:REWARD_SIGNALS"


@dataclass(frozen=True, kw_only=True)
class StatsWriterPlugin(Plugin):
    """A key of `stats_writers`, whose `factory` returns a callback for each summary."""

    kind = "statistics writer"
    group = "brainyard.stats_writers"
    built_in = "trainers.settings.run:STATS_WRITERS"


def resolve(factory: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return a class or function, importing it if it is given as `module:Name`."""
    found: Callable[..., Any] = _import(factory) if isinstance(factory, str) else factory
    return found


def _import(reference: str, *, from_working_directory: bool = False) -> Any:
    # A console script, unlike `python -m`, leaves the working directory off the path.
    if from_working_directory and (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    return resolve_name(reference)
