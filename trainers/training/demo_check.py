"""Checking, before any player starts, that the recordings which a config names can be read."""

import logging
from collections.abc import Set

from trainers.demos.reader import DemoError, check_demos
from trainers.settings.behavior import (
    BehavioralCloningSettings,
    BehaviorSettings,
    EnsembleHyperparameters,
    GAILSettings,
)
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)


def check_demonstrations(run: RunSettings, saved: Set[str], playing: Set[str]) -> None:
    """Refuse a run whose saved behaviors, or all of whose sections, lack demonstrations.

    A config may describe more behaviors than the game has, so any other lack only warns.
    """
    problems = []
    sections = {name: own for name, own in run.behaviors.items() if name not in playing}
    for behavior in sorted(saved - playing):
        own = sections.get(behavior, run.default_settings)
        if own and (problem := _missing_demonstrations(repr(behavior), own)):
            raise DemoError(
                f"{problem}\nA run keeps no copy of its recordings. To resume, put them back "
                "or give their new place in the config or with --set."
            )
    labeled = {repr(name): own for name, own in sections.items()}
    if run.default_settings:
        labeled["default_settings"] = run.default_settings
    for label, own in labeled.items():
        if problem := _missing_demonstrations(label, own):
            problems.append(problem)
    if problems and len(problems) == len(labeled):
        raise DemoError("\n".join(problems))
    for problem in problems:
        logger.warning("%s", problem)


def _missing_demonstrations(label: str, settings: BehaviorSettings) -> str | None:
    """Say why a section's demonstrations cannot be read, if it has any and they cannot."""
    signals = {f"reward_signals.{name}": signal for name, signal in settings.signals.items()}
    own = {key: getattr(settings, key) for key in ("behavioral_cloning", "hyperparameters")}
    readers = BehavioralCloningSettings, GAILSettings, EnsembleHyperparameters
    for key, section in (own | signals).items():
        try:
            if isinstance(section, readers) and section.demo_path:
                check_demos(section.demo_path)
        except DemoError as error:
            return f"{label} cannot learn from its {key}.demo_path: {error}"
    return None
