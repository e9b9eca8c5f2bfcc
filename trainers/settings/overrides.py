"""Flags and `--set`: single settings that take precedence over the file."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from trainers.errors import SettingsError
from trainers.errors.advice import nearest
from trainers.plugins import TrainerPlugin
from trainers.settings.behavior import CHOSEN_NETWORK, expand_auto
from trainers.settings.diagnostics import (
    COMMAND_LINE,
    Data,
    Diagnostics,
    Key,
    mark_keys,
    renamed,
    written,
)
from trainers.settings.files import MAX_DEPTH, parse_yaml
from trainers.settings.parameters import EVERY_BEHAVIOR


class Override(NamedTuple):
    """A value for the setting at a path, such as `("behaviors", "*", "max_steps")`.

    `"*"` in a behavior's place means every behavior and the defaults.
    """

    path: tuple[str, ...]
    value: object


Overrides = Sequence[Override | str] | Mapping[str, object] | str
"""Overrides, `--set` texts, or values by dotted path."""


def as_overrides(given: Overrides) -> list[Override]:
    """Read any of the forms that the Python API takes."""
    if isinstance(given, Mapping):
        values = (str(each) if isinstance(each, PurePath) else each for each in given.values())
        return list(map(Override, (parse_override(f"{key}=").path for key in given), values))
    listed = [given] if isinstance(given, str) else given
    return [parse_override(each) if isinstance(each, str) else each for each in listed]


def section(name: str, **values: object) -> list[Override]:
    """Return overrides for several keys of one section."""
    return [Override((name, key), value) for key, value in values.items()]


def auto_overrides() -> list[Override]:
    """Return the overrides of `--auto`, which unset what `auto` chooses in every behavior."""
    network = sorted(CHOSEN_NETWORK - {"activation", "scale_actions"})
    paths = [("time_horizon",), ("threaded",), *(("network_settings", key) for key in network)]
    values = {("hyperparameters",): "auto"} | dict.fromkeys(paths)
    return [Override(("behaviors", EVERY_BEHAVIOR, *path), value) for path, value in values.items()]


def parse_override(text: str) -> Override:
    """Parse `path.to.key=value`. A name that holds a dot goes in double quotes."""
    dotted, equals, value = (part.strip() for part in text.partition("="))
    path = tuple(next(csv.reader([dotted], delimiter="."))) if dotted.isprintable() else ()
    if not (equals and 0 < len(path) <= MAX_DEPTH and all(path)):
        raise SettingsError(f"--set takes path.to.key=value, found {text!r}")
    if value.startswith(("[", "{", '"', "'")) or value in ("", "~", "null"):
        content = value.encode(errors="replace")
        return Override(path, parse_yaml(content, f"--set {dotted}", Diagnostics()))
    # The setting's own type reads the text, so `1.10` is a number or a run id as need be.
    return Override(path, value)


def apply_override(data: Data, override: Override, diagnostics: Diagnostics) -> Data:
    """Return settings in today's layout with one override written into them."""
    path = override.path
    keys = [Key(name, COMMAND_LINE, path[: depth + 1]) for depth, name in enumerate(path)]
    value = mark_keys(override.value, COMMAND_LINE, path)
    targets: list[Sequence[str]] = [keys]
    if path[0] == "behaviors" and len(path) > 1:
        behaviors = diagnostics.section(keys[0], data.get("behaviors"))
        if not behaviors and data.get("default_settings") is None:
            data = data | {"default_settings": {}}
        if path[1] == EVERY_BEHAVIOR:
            sections = [["behaviors", name] for name in behaviors]
            if data.get("default_settings") is not None:
                sections.append([written(data, "default_settings")])
            # The last key is the one that a message about the value names.
            targets = [
                [*above, name, *keys[2:]] if keys[2:] else [*above, renamed(keys[1], name)]
                for *above, name in sections
            ]
        elif behaviors and path[1] not in behaviors and len(path) > 2:
            hint = nearest(path[1], behaviors)
            diagnostics.warn(keys[1], f"the config has no such behavior, so it is added; {hint}")
    if not _lists_signals(data.get("default_settings")):
        for target in targets:
            data = _with_default_signal(data, target, diagnostics)
    for target in targets:
        data = _with(data, target, value, diagnostics)
    return data


def _with_default_signal(data: Data, target: Sequence[str], diagnostics: Diagnostics) -> Data:
    """Write out the default `extrinsic` signal, if an override is the first to list a signal.

    A list of signals replaces the default one. So `--set ...reward_signals.curiosity.strength=0.1`
    would otherwise switch off the game's own reward.
    """
    depth = {"default_settings": 1, "behaviors": 2}.get(target[0], len(target))
    if "reward_signals" not in target[depth:-1][:1]:
        return data
    own = data.get(target[0])
    if depth == 2 and isinstance(own, dict) and _lists_signals(own.get(target[1])):
        return data
    kept: Data = _with(data, [*target[: depth + 1], "extrinsic"], {}, diagnostics)
    return kept


def _lists_signals(behavior: object) -> bool:
    return isinstance(behavior, dict) and behavior.get("reward_signals") is not None


def _for_trainer(behavior: Data, name: str) -> Data:
    """Prepare a behavior for an override that sets its `trainer_type` to `name`.

    If that trainer has no `auto`, the file's is turned off, and inputs stay normalized.
    """
    if behavior.get("trainer_type") == "auto" and not behavior.get("hyperparameters"):
        behavior = behavior | {"hyperparameters": "auto"}  # which the old type implied
    own = expand_auto(behavior.get("hyperparameters"))
    trainer = TrainerPlugin.find_if_valid(name)
    if not isinstance(own, dict) or not own.get("auto") or (trainer and trainer.choose):
        return behavior
    if getattr(written(behavior, "hyperparameters"), "source", None) == COMMAND_LINE:
        return behavior
    network = behavior.get("network_settings") or {}
    return behavior | {
        "hyperparameters": {key: value for key, value in own.items() if key != "auto"},
        "network_settings": {"normalize": True} | network if isinstance(network, dict) else network,
    }


def _with(parent: object, keys: Sequence[str], value: object, diagnostics: Diagnostics) -> Any:
    """Copy `parent` with a value at the end of `keys`, making sections as needed."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(parent, list):
        if key not in map(str, range(len(parent))):
            diagnostics.error(
                key, f"should be a position in a list of {len(parent)}, counted from 0"
            )
        return [
            _with(item, rest, value, diagnostics) if str(index) == key else item
            for index, item in enumerate(parent)
        ]
    parent = expand_auto(parent)
    section = parent if isinstance(parent, dict) else {}
    if key == "trainer_type" and not rest:
        section = _for_trainer(section, str(value))
    if not rest:  # the old key goes too, so that a message about the value names the flag
        section = {key if old == key else old: item for old, item in section.items()}
    return section | {key: _with(section.get(key), rest, value, diagnostics)}
