"""Settings written out in today's ML-Agents format."""

from typing import Any

import yaml

from trainers.settings.base import OURS, Section
from trainers.settings.behavior import RewardSignals
from trainers.settings.resolve import SWITCHED_OFF
from trainers.settings.run import RunSettings


def dump_settings(settings: RunSettings) -> str:
    """Write YAML that reads back to equal settings.

    Keys that ML-Agents lacks are left out while at their defaults, so that it can read the rest.
    """
    data = settings.model_dump(mode="json")
    for name, behavior in settings.behaviors.items():
        _prune(data["behaviors"][name], behavior, settings.default_settings)
    for key, section in settings:
        if isinstance(section, Section):
            _prune(data[key], section, None)
    for name, parameter in settings.environment_parameters.items():
        lessons = data["environment_parameters"][name]["curriculum"]
        for written, lesson in zip(lessons, parameter.curriculum, strict=True):
            if lesson.completion_criteria is not None:
                _prune(written["completion_criteria"], lesson.completion_criteria, None)
    return yaml.safe_dump(data, sort_keys=False)


def _prune(data: dict[str, Any], section: Section, inherited: Section | None) -> None:
    """Remove from a section's data what ML-Agents would refuse and a reader can do without."""
    for key, value in section:
        below = getattr(inherited, key, None)
        if isinstance(value, Section):
            _prune(data[key], value, below)
        elif isinstance(section, RewardSignals):
            if below is None:
                del data[key]
            else:
                data[key] = dict(SWITCHED_OFF)
        elif OURS in section.marks(key):
            unset = type(section).model_fields[key].get_default(call_default_factory=True)
            if value == unset == getattr(inherited, key, unset):
                del data[key]
