"""Checking a search space against its config before any trial starts."""

import itertools
import logging
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainers.errors import SettingsError
from trainers.errors.advice import nearest
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.diagnostics import COMMAND_LINE, Diagnostics
from trainers.settings.dump import differences
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.settings.validation import invalid_settings
from trainers.sweeps.record import BaseConfig
from trainers.sweeps.space import MAX_TRIALS, Range, SearchSpace, Values, setting_path

logger = logging.getLogger(__name__)

_MAX_PROBLEMS = 8


class CheckedSpace(NamedTuple):
    """What the config says about a space."""

    integer_keys: list[str]  # the keys whose ranges are of integers
    unchanged: Values  # the values that leave the config as it is, or none if no list has them


def check_search_space(
    search_space: SearchSpace, base_config: BaseConfig, source: str
) -> CheckedSpace:
    """Resolve every combination of values and ends of ranges, or `MAX_TRIALS` if there are more.

    Raises a `SettingsError` that lists the problems as those of the file `source`.
    """
    checker = _Checker(search_space, base_config, source)
    checker.check_names()
    checker.check_scoring(checker.base)
    checker.raise_problems()
    unchanged: Values = {}
    for values in _corners(search_space):
        if (resolved := checker.resolve(values)) and not differences(resolved, checker.base):
            unchanged = values
        if len(checker.diagnostics.errors) >= _MAX_PROBLEMS:
            break
    checker.raise_problems()
    for key in search_space.space:
        checker.check_effect(key)
    checker.raise_problems()
    integer_keys = [
        key
        for key, dimension in search_space.space.items()
        if isinstance(dimension, Range) and checker.is_integer_range(key, dimension)
    ]
    checker.raise_problems()
    return CheckedSpace(integer_keys, unchanged)


class _Checker:
    def __init__(self, search_space: SearchSpace, base_config: BaseConfig, source: str) -> None:
        self._search_space, self._base_config, self._source = search_space, base_config, source
        self.base = base_config.settings(Path(), {})
        self._known = set(_problems(self.base))  # perhaps of behaviors that this game lacks
        self.diagnostics = Diagnostics()

    def raise_problems(self) -> None:
        if self.diagnostics.errors:
            raise self.diagnostics.failure()

    def check_names(self) -> None:
        """Look for behaviors that the config lacks, which `--set` would add to no effect."""
        named = [("judge", name) for name in self._search_space.judge]
        for key in self._search_space.space:
            section, *rest = setting_path(key)
            if section == "behaviors" and rest and rest[0] != EVERY_BEHAVIOR:
                named.append((key, rest[0]))
            if section == "environment_parameters":
                logger.warning("%s changes the game, so an easier game may win the sweep.", key)
        behaviors = self.base.behaviors
        for key, name in named:
            if behaviors and name not in behaviors:
                problem = f"{key}: the config has no behavior {name!r}; {nearest(name, behaviors)}"
                if self.base.default_settings is None:
                    self._error(problem)
                else:
                    logger.warning("%s: %s", self._source, problem)

    def check_scoring(self, settings: RunSettings) -> None:
        search_space = self._search_space
        if search_space.early_stopping and settings.checkpoint_settings.max_seconds is not None:
            self._error("with max_seconds, runs cannot be paused; add early_stopping: false")
        judged = {n: settings.section_for(n) for n in search_space.judge}
        for name, behavior in judged.items() or _sections(settings):
            if behavior and behavior.self_play and not search_space.rival:
                self._error(
                    f"{name} trains by self-play, where reward and ELO do not compare between "
                    "runs; name a model for all to play against, as in rival: old.onnx, or name "
                    "other behaviors in judge"
                )

    def resolve(self, values: Values) -> RunSettings | None:
        try:
            settings = self._base_config.settings(Path(), values)
        except SettingsError as error:
            first, *listed = str(error).split("\n  ")
            for line in listed or [first]:
                self._error(line.removeprefix(f"{COMMAND_LINE}: "))
            return None
        for problem in _problems(settings):
            if problem not in self._known:
                self._error(problem)
        self.check_scoring(settings)
        return settings

    def check_effect(self, key: str) -> None:
        """Look for a key whose values all train alike, so that its trials would be wasted."""
        first, *others = _options(self._search_space.space[key])
        only_defaults = False
        for values in (each for each in _corners(self._search_space) if each[key] != first):
            ours, theirs = self.resolve(values), self.resolve(values | {key: first})
            if ours is None or theirs is None:
                return
            changed = differences(ours, theirs)
            if any(not (ours.behaviors and n.startswith("default_settings.")) for n in changed):
                return
            only_defaults |= bool(changed)
        if only_defaults:
            logger.warning("%s changes no behavior that the config names; try behaviors.*", key)
        elif others:
            self._error(f"{key}: changes nothing; it is ignored, or another setting overrides it")

    def is_integer_range(self, key: str, span: Range) -> bool:
        """Ask the setting's own type, since `{min: 0, max: 1}` does not say."""
        start = next(_corners(self._search_space))
        low, high = (
            self._base_config.settings(Path(), start | {key: end}) for end in _options(span)
        )
        if not all(isinstance(new, int) for _, new in differences(low, high).values()):
            return False
        if span.min.is_integer() and span.max.is_integer():
            self.resolve(start | {key: span.min + 1})  # some settings must be even
        else:
            self._error(f"{key}: min and max should be whole numbers, as this setting is")
        return True

    def _error(self, problem: str) -> None:
        self.diagnostics.error(self._source, problem)


def _sections(settings: RunSettings) -> Iterator[tuple[str, BehaviorSettings]]:
    yield from settings.behaviors.items()
    if settings.default_settings:
        yield "default_settings", settings.default_settings


def _problems(settings: RunSettings) -> Iterator[str]:
    for name, behavior in _sections(settings):
        for path, reason in invalid_settings(behavior):
            yield f"{name}.{'.'.join(path)}: {reason}"


def _options(dimension: Range | list[Any]) -> list[Any]:
    return [dimension.min, dimension.max] if isinstance(dimension, Range) else dimension


def _corners(search_space: SearchSpace) -> Iterator[Values]:
    options = [_options(dimension) for dimension in search_space.space.values()]
    combinations: Iterator[tuple[Any, ...]] = itertools.product(*options)
    if math.prod(map(len, options)) > MAX_TRIALS:  # then a sample, which has every value in it
        shuffle = random.Random(0).sample
        columns = (itertools.islice(itertools.cycle(each), MAX_TRIALS) for each in options)
        combinations = zip(*(shuffle(list(column), MAX_TRIALS) for column in columns), strict=True)
    return (dict(zip(search_space.space, each, strict=True)) for each in combinations)
