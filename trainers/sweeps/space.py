"""The search-space file: what to vary, and how to search it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trainers.errors import SettingsError
from trainers.errors.advice import nearest
from trainers.settings.base import Integer, PathText, Section, Text
from trainers.settings.diagnostics import Data, Diagnostics, Key, found, written
from trainers.settings.files import read_file
from trainers.settings.overrides import parse_override

MAX_TRIALS = 500
MAX_SEEDS = 100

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
