"""Settings written out: as a config in today's ML-Agents format, or as dotted keys to compare."""

from collections.abc import Iterator
from typing import Any

import yaml

from trainers.settings.base import OURS, Section
from trainers.settings.behavior import SWITCHED_OFF, BehaviorSettings, RewardSignals
from trainers.settings.built_in import TRAINERS
from trainers.settings.parameters import ParameterRange
from trainers.settings.run import RunSettings


def dump_settings(settings: RunSettings) -> str:
    """Write YAML that reads back to equal settings.

    Keys that ML-Agents lacks are left out while at their defaults, so that it can read the rest.
    """
    data = settings.model_dump(mode="json")
    default = settings.default_settings
    if default and any(behavior.auto for behavior in settings.behaviors.values()):
        data["default_settings"] = default.drop_unset(data["default_settings"])
    for name, behavior in settings.behaviors.items():
        _prune(data["behaviors"][name], behavior, default)
    for key, section in settings:
        if isinstance(section, Section):
            _prune(data[key], section, None)
    for name, parameter in settings.environment_parameters.items():
        if isinstance(parameter, ParameterRange):
            continue
        lessons = data["environment_parameters"][name]["curriculum"]
        for written, lesson in zip(lessons, parameter.curriculum, strict=True):
            if lesson.completion_criteria is not None:
                _prune(written["completion_criteria"], lesson.completion_criteria, None)
    for key in ("stats_writers", "evaluation", "console_columns"):
        if not data[key]:
            del data[key]
    return yaml.safe_dump(data, sort_keys=False)


def _prune(
    data: dict[str, Any], section: Section, inherited: Section | None, auto: bool = False
) -> None:
    """Remove from a section's data what ML-Agents would refuse and a reader can do without."""
    auto |= isinstance(section, BehaviorSettings) and section.auto
    if isinstance(section, RewardSignals):
        data |= {key: dict(SWITCHED_OFF) for key, on in inherited or () if on and not data.get(key)}
        for key in [key for key in data if data[key] is None]:
            del data[key]
    for key, value in section:
        # A plug-in's section is kept whole, to read the same without the plug-in.
        if key not in type(section).model_fields or key not in data:
            continue
        if key == "hyperparameters" and dict(section)["trainer_type"] not in TRAINERS:
            continue
        if isinstance(value, Section):
            _prune(data[key], value, getattr(inherited, key, None), auto)
        elif OURS in section.marks(key):
            unset = type(section).model_fields[key].get_default(call_default_factory=True)
            given_to_auto = auto and key in section.model_fields_set
            if value == unset == getattr(inherited, key, unset) and not given_to_auto:
                del data[key]


def differences(old: RunSettings, new: RunSettings) -> dict[str, tuple[object, object]]:
    """Map each dotted key that differs to its old and new values. An absent one is None."""
    before, after = (dict(flatten(one.model_dump(mode="json"))) for one in (old, new))
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}


def flatten(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    """Yield the dotted keys and values of sections and lessons. Any other list is one value."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flatten(item, (*path, str(key)))
    else:
        yield ".".join(path), value
