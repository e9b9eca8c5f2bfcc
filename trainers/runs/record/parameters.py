"""What shapes a run besides its settings: the code's constants, and the user's own code."""

import sys
from importlib import metadata

from trainers.plugins import (
    EncoderPlugin,
    Plugin,
    RewardSignalPlugin,
    StatsWriterPlugin,
    TrainerPlugin,
)
from trainers.runs.checkpoints import Json
from trainers.settings.run import RunSettings

_LEARNING = "trainers.algorithms.", "trainers.networks.", "trainers.settings.auto"


def constants() -> Json:
    """List the numeric constants of the learning code that is loaded, by module and name."""
    return {
        f"{module.removeprefix('trainers.')}.{name}": value
        for module, loaded in sorted(sys.modules.copy().items())
        if module.startswith(_LEARNING)
        for name, value in list(vars(loaded).items())
        if name.isupper() and _is_numeric(value)
    }


def qualified_name(function: object) -> str:
    """Name a function, or the class of another callable, as `module:Name`."""
    named = getattr(function, "func", function)  # of a partial
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def plugins(settings: RunSettings) -> dict[str, str]:
    """Map each plug-in that the settings name to its package and version, or its module."""
    named: list[tuple[type[Plugin], str]] = []
    for own in filter(None, [settings.default_settings, *settings.behaviors.values()]):
        named += [(TrainerPlugin, own.trainer_type)]
        named += [(EncoderPlugin, own.network_settings.vis_encode_type)]
        named += [(RewardSignalPlugin, name) for name in own.signals]
    named += [(StatsWriterPlugin, name) for name, _ in settings.stats_writers]
    return {
        f"{kind.kind} {name}": _origin(kind, name)
        for kind, name in named
        if name not in kind.built_ins()
    }


def _origin(kind: type[Plugin], name: str) -> str:
    packages = (each.dist for each in metadata.entry_points(group=kind.group, name=name))
    return next((f"{p.name} {p.version}" for p in packages if p), name.partition(":")[0])


def _is_numeric(value: object) -> bool:
    return all(isinstance(x, int | float) for x in (value if isinstance(value, tuple) else [value]))
