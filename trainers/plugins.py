"""The registry of trainers, image encoders, reward signals and statistics writers.

Each is declared by a record, which `find` looks up by a built-in name, by the name of an entry
point, or as `module:Name`. Only the plug-in that is asked for is imported, and its `factory` only
when it is built, so settings can be checked without TensorFlow. Brainyard's own records are found
by name too, so this module imports neither them nor the settings.
"""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from trainers.errors import BrainyardError, SettingsError
from trainers.errors.advice import nearest

Factory = str | Callable[..., Any]
"""A class or function, or its `module:Name`."""

_IMPORTS_ALLOWED = ContextVar("imports_allowed", default=False)


class PluginError(SettingsError, ValueError):
    """A plug-in is unknown or broken. As a `ValueError`, it is reported at its line of a config."""


@contextmanager
def allow_imports(allowed: bool = True) -> Iterator[None]:
    """Let settings that are validated in this block import the plug-ins that they name.

    Elsewhere they import nothing, so reading someone else's run cannot run their code.
    """
    token = _IMPORTS_ALLOWED.set(allowed)
    try:
        yield
    finally:
        _IMPORTS_ALLOWED.reset(token)


def imports_allowed() -> bool:
    """Return whether this is within `allow_imports`."""
    return _IMPORTS_ALLOWED.get()


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What every kind of plug-in declares."""

    factory: Factory
    # The model that checks its section of the config. It extends `settings_base`, the default.
    settings: Any = None

    kind: ClassVar[str]
    group: ClassVar[str]  # of entry points
    built_in: ClassVar[str]  # where Brainyard's own records are, as a dict by name
    settings_base: ClassVar[str] = "trainers.settings.base:Section"

    def __post_init__(self) -> None:
        base = resolve_name(self.settings_base)
        if self.settings in (None, resolve_name(Plugin.settings_base)):
            object.__setattr__(self, "settings", base)
        elif not issubclass(self.settings, base):
            raise TypeError(f"settings should be a subclass of {self.settings_base}")

    @classmethod
    def built_ins(cls) -> Mapping[str, Self]:
        """Return Brainyard's own records of this kind, by name."""
        records: Mapping[str, Self] = resolve_name(cls.built_in)
        return records

    @classmethod
    def names(cls) -> list[str]:
        """List the built-in and installed plug-ins of this kind, importing none of them."""
        installed = sorted(entry_points(group=cls.group).names)
        return list(dict.fromkeys([*cls.built_ins(), *installed]))

    @classmethod
    def find(cls, name: str) -> Self:
        """Return the record that a config means by `name`, or raise `PluginError`."""
        if built_in := cls.built_ins().get(name):
            return built_in
        reference = name if ":" in name else cls._entry_point(name)
        # A console script, unlike `python -m`, leaves the working directory off the path.
        if ":" in name and (folder := str(Path.cwd())) not in sys.path:
            sys.path.append(folder)
        importlib.invalidate_caches()
        with cls.wrap_errors(name, "cannot be loaded"):
            record = resolve_name(reference)
        if not isinstance(record, cls):
            raise PluginError(
                f"The {cls.kind} {name!r} should be a trainers.plugins.{cls.__name__}, "
                f"found {record!r}."
            )
        return record

    @classmethod
    def find_if_allowed(cls, name: str) -> Self | None:
        """Return what `find` does, but None for a user's plug-in outside `allow_imports`."""
        return cls.find(name) if imports_allowed() else cls.built_ins().get(name)

    @classmethod
    def build(cls, name: str, *arguments: object) -> Any:
        """Call the factory of the plug-in `name`."""
        record = cls.find(name)
        with cls.wrap_errors(name, "cannot be built"):
            return resolve(record.factory)(*arguments)

    @classmethod
    @contextmanager
    def wrap_errors(
        cls, name: str, failure: str = "failed", reraise: type[Exception] = BrainyardError
    ) -> Iterator[None]:
        """Turn a failure of a user's plug-in into a `PluginError` that names it and the line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, reraise) or name in cls.built_ins():
                raise
            problem = f"{type(error).__name__}: {error}{_users_line(error)}"
            raise PluginError(f"The {cls.kind} {name!r} {failure}: {problem}") from error

    @classmethod
    def _entry_point(cls, name: str) -> str:
        references = sorted({each.value for each in entry_points(group=cls.group, name=name)})
        if not references:
            hint = nearest(name, cls.names())
            if not hint.endswith("?"):  # no name is close
                hint += f" (a plug-in {cls.kind} must be installed, or named as module:Name)"
            raise PluginError(f"unknown choice, found {name[:80]!r}; {hint}")
        if len(references) > 1:
            raise PluginError(
                f"Several packages have a {cls.kind} {name!r}. Write {' or '.join(references)}."
            )
        return references[0]


@dataclass(frozen=True, kw_only=True)
class TrainerPlugin(Plugin):
    """A `trainer_type`. `factory(context)` returns a `Trainer`; `settings` is `hyperparameters`."""

    on_policy: bool = True  # workers then play one `buffer_size` ahead, and stale steps are dropped
    needs_groupmates: bool = False  # in its trajectories
    squashes_actions: bool = False  # with tanh, as in `PolicyNetwork(squashed=True)`
    takes_reward_function: bool = False  # from `train(reward_functions=...)`
    max_horizon: int | None = None  # a limit on `time_horizon`
    summary_freq: int = 50_000  # its default
    # `exploration(settings, rng)` returns a function from a `Snapshot` to the one that collects.
    exploration: Factory | None = None
    # `choose(settings, circumstances)` returns the part of a config that `auto` stands for.
    choose: Callable[..., dict[str, Any]] | None = None
    # Reasons, by a setting's dotted path. "reward_signals" means every signal but extrinsic.
    cannot_use: Mapping[str, str] = field(default_factory=dict)
    # `check(settings)` yields an `InvalidSetting` for each breach of any other rule.
    check: Callable[..., Iterable[Any]] | None = None

    kind = "trainer"
    group = "brainyard.trainers"
    built_in = "trainers.settings.built_in:TRAINERS"
    settings_base = "trainers.settings.behavior:Hyperparameters"

    @classmethod
    def find_if_valid(cls, name: str) -> Self | None:
        """Return what `find_if_allowed` does, but None for a wrong name that is reported later."""
        try:
            return cls.find_if_allowed(name)
        except PluginError:
            return None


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

    ignore_done: bool = False  # bootstrap at an episode's end, so that ending costs no reward

    kind = "reward signal"
    group = "brainyard.reward_signals"
    built_in = "trainers.settings.built_in:REWARD_SIGNALS"
    settings_base = "trainers.settings.behavior:RewardSignalSettings"


@dataclass(frozen=True, kw_only=True)
class StatsWriterPlugin(Plugin):
    """A key of `stats_writers`. `factory(settings, run_folder)` returns a `Summarized` callback."""

    kind = "statistics writer"
    group = "brainyard.stats_writers"
    built_in = "trainers.settings.built_in:TRACKERS"


def resolve(factory: Factory) -> Callable[..., Any]:
    """Return a class or function, importing it if it is given as `module:Name`."""
    found: Callable[..., Any] = resolve_name(factory) if isinstance(factory, str) else factory
    return found


def _users_line(error: BaseException) -> str:
    """Locate the outermost frame of a traceback that is neither Brainyard's nor Python's."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("trainers", "pydantic", *sys.stdlib_module_names):
            return f" (from {frame.f_code.co_filename}, line {line})"
    return ""
