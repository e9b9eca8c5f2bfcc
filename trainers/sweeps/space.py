"""The search space: reading its file, and checking it against the config before any trial."""

import itertools
import logging
import math
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from trainers.errors import SettingsError
from trainers.errors.advice import nearest
from trainers.settings.base import Integer, PathText, Section, Text
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.diagnostics import COMMAND_LINE, Data, Diagnostics, Key, found, written
from trainers.settings.dump import differences
from trainers.settings.files import read_file
from trainers.settings.load import load_config
from trainers.settings.overrides import Override, parse_override
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.settings.validation import invalid_settings

logger = logging.getLogger(__name__)

MAX_TRIALS = 500
MAX_SEEDS = 100
_MAX_PROBLEMS = 8

Values = dict[str, Any]
"""One value for each key of a space."""

_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_FORMS = "a list such as [64, 128], or a range such as {min: 1e-5, max: 1e-2, log: true}"
_RESERVED = {
    "checkpoint_settings": {"run_id", "results_dir", "resume", "force", "inference", "comment"},
    "env_settings": {"seed", "env_path", "workers", "ray_address"},
}


class Range(Section):
    """Any number from `min` to `max`, drawn uniformly or, with `log`, log-uniformly."""

    min: float
    max: float
    log: bool = False

    @model_validator(mode="after")
    def _can_be_drawn_from(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) should be below max ({self.max:g})")
        if math.isinf(self.max - self.min):
            raise ValueError(f"{self.min:g} to {self.max:g} is too wide to draw from")
        if self.log and self.min <= 0:
            raise ValueError(f"a log range should start above 0, and min is {self.min:g}")
        return self


class SearchSpace(Section):
    """A search-space file. The keys of `space` are those of `--set`."""

    space: dict[str, Range | list[Any]]
    search: Literal["grid", "random", "optuna"]
    trials: Annotated[Integer, Field(ge=1, le=MAX_TRIALS)] = 20
    seeds: Annotated[Integer, Field(ge=1, le=MAX_SEEDS)] = 2
    early_stopping: bool = True
    finalists: Annotated[Integer, Field(ge=1)] = 3
    final_seeds: Annotated[Integer, Field(ge=1, le=MAX_SEEDS)] = 3
    judge: tuple[Text, ...] = ()
    rival: PathText | None = None


class BaseConfig(BaseModel, frozen=True):
    """The files and overrides from which every run of a sweep gets its settings.

    Resolved settings would not do: in them, a value that follows another, as `beta_schedule`
    follows `learning_rate_schedule`, has become fixed.
    """

    config: str
    curriculum: str | None = None
    sampler: str | None = None
    overrides: list[tuple[tuple[str, ...], Any]] = []

    def sources(self, root: Path) -> dict[str, Path]:
        """Locate the files by their role. Their paths are relative to `root`."""
        paths = {"config": self.config, "curriculum": self.curriculum, "sampler": self.sampler}
        return {role: root / path for role, path in paths.items() if path}

    def settings(self, root: Path, values: Values, *last: Override) -> RunSettings:
        """Resolve the settings as if `values` had been given with `--set`."""
        overrides = [Override(*each) for each in self.overrides]
        overrides += [Override(setting_path(key), value) for key, value in values.items()]
        return load_config(**self.sources(root), overrides=[*overrides, *last], quiet=True)


def read_search_space(path: Path) -> SearchSpace:
    """Read a search-space file. One `SettingsError` lists all that is wrong with its form."""
    diagnostics = Diagnostics()
    data = read_file(path, diagnostics)
    if diagnostics.errors:
        raise diagnostics.failure()
    for key in [key for key in data if key not in SearchSpace.model_fields]:
        is_setting = "." in key or isinstance(data[key], dict | list)
        hint = (
            "settings to vary go under space"
            if is_setting
            else nearest(key, SearchSpace.model_fields)
        )
        diagnostics.error(key, f"unknown key, {found(data.pop(key))}; {hint}")
    space = _read_space(data, str(path), diagnostics)
    ranges = [key for key, dimension in space.items() if isinstance(dimension, Range)]
    search = data.get("search") or ("optuna" if ranges or data.get("trials") else "grid")
    if search == "grid":
        _check_grid(space, data, diagnostics)
    search_space = diagnostics.build(
        SearchSpace, str(path), data | {"space": space, "search": search}
    )
    # A repeated key or a rounded count changes what is searched.
    for warning in diagnostics.warnings:
        diagnostics.errors[warning.partition("; ")[0]] = None
    if search_space is None or diagnostics.errors:
        raise diagnostics.failure()
    return search_space


def setting_path(key: str) -> tuple[str, ...]:
    """Split a dotted key as `--set` does."""
    if "=" in key:  # where `--set` would take the key to end
        raise SettingsError(f"{key!r} is not a dotted key")
    return parse_override(f"{key}=0").path


def _read_space(data: Data, source: str, diagnostics: Diagnostics) -> dict[str, Range | list[Any]]:
    section = diagnostics.section(written(data, "space"), data["space"]) if "space" in data else {}
    if not section and not diagnostics.errors:
        diagnostics.error(source, f"needs space, which gives each setting to vary {_FORMS}")
    space: dict[str, Range | list[Any]] = {}
    for key, value in _dotted(section, ""):
        if key in space:
            diagnostics.error(key, "repeated key")
        elif _can_vary(key, diagnostics) and (
            dimension := _read_dimension(key, value, diagnostics)
        ):
            space[key] = dimension
    return space


def _dotted(section: Data, prefix: str) -> Iterator[tuple[str, object]]:
    """Flatten keys that are nested as in a config."""
    for name, value in section.items():
        dotted = prefix + name
        if isinstance(value, dict) and value and value.keys().isdisjoint(Range.model_fields):
            yield from _dotted(value, f"{dotted}.")
        else:
            yield Key(dotted, name.source, (dotted,)) if isinstance(name, Key) else dotted, value


def _can_vary(key: str, diagnostics: Diagnostics) -> bool:
    try:
        section, *rest = setting_path(key)
    except SettingsError:
        diagnostics.error(key, "should be a dotted key, such as behaviors.*.time_horizon")
        return False
    if section in _RESERVED and (not rest or rest[0] in _RESERVED[section]):
        diagnostics.error(key, "cannot vary, since the sweep sets it for every run")
        return False
    return True


def _read_dimension(key: str, value: object, diagnostics: Diagnostics) -> Range | list[Any] | None:
    if isinstance(value, dict) and value:
        return diagnostics.build(Range, key, value)
    if not isinstance(value, list) or not value:
        diagnostics.error(key, f"should be {_FORMS}, {found(value)}")
        return None
    if len(value) > MAX_TRIALS:
        diagnostics.error(key, f"lists {len(value):,} values, and the limit is {MAX_TRIALS}")
        return None
    choices = [_plain(choice) for choice in value]
    for index, choice in enumerate(choices):
        if choice in choices[:index]:
            diagnostics.error(key, f"lists a value twice, {found(choice)}")
    return choices


def _plain(value: object) -> object:
    """Copy a value as plain data, reading `1e-4`, which YAML leaves as text, as a number."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value


def _check_grid(space: dict[str, Range | list[Any]], data: Data, diagnostics: Diagnostics) -> None:
    advice = "use search: random or optuna"
    for key, dimension in space.items():
        if isinstance(dimension, Range):
            diagnostics.error(key, f"a grid needs a list of values; for a range, {advice}")
    if data.get("trials") is not None:
        diagnostics.error(
            written(data, "trials"), f"a grid tries every combination; for some, {advice}"
        )
    size = math.prod(len(dimension) for dimension in space.values() if isinstance(dimension, list))
    if size > MAX_TRIALS:
        diagnostics.error(
            written(data, "space"),
            f"the grid has {size:,} combinations, and the limit is {MAX_TRIALS}; "
            f"list fewer values, or {advice}",
        )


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
