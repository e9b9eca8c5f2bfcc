"""Everything that is wrong with the settings, gathered so that it can be told at once.

Each message names a file and a line. For that, the keys of a config are read as `Key`s, which
remember where they were written through every conversion and merge.
"""

import math
import re
import reprlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Self, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trainers.errors import SettingsError
from trainers.errors.advice import nearest
from trainers.plugins import PluginError
from trainers.settings.base import Section
from trainers.settings.behavior import Hyperparameters
from trainers.settings.built_in import CLONING_ONLY, TRAINERS
from trainers.settings.run import RunSettings

COMMAND_LINE = "command line"

Data = dict[str, Any]
"""Settings before they are checked. The keys that a user wrote are `Key`s."""


class Key(str):
    """A key of a mapping, with its file and line and its full path there."""

    source: str
    path: tuple[str, ...]

    def __new__(cls, name: str, source: str, path: tuple[str, ...] = ()) -> Self:
        """Make the key `name`, found at `path` in `source`."""
        key = super().__new__(cls, name)
        key.source, key.path = source, path
        return key


def mark_keys(value: object, source: str, path: tuple[str, ...] = ()) -> object:
    """Copy a value that is from no file, marking its keys as found in `source`."""
    if isinstance(value, dict):
        keys = {name: Key(str(name), source, (*path, str(name))) for name in value}
        return {key: mark_keys(value[name], source, key.path) for name, key in keys.items()}
    if isinstance(value, list | tuple):
        return [mark_keys(item, source, (*path, str(index))) for index, item in enumerate(value)]
    return value


def place(key: str) -> str:
    """Say where a key is, as in `ball.yaml:7: behaviors.Ball.max_steps`."""
    if not isinstance(key, Key):
        return key
    return f"{key.source}: {'.'.join(key.path)}" if key.path else key.source


def renamed(key: str, name: str) -> str:
    """Rename a key, while messages still point to what the user wrote."""
    return Key(name, key.source, key.path) if isinstance(key, Key) else name


def written(data: Data, name: str) -> str:
    """Return the mapping's own key of this name, which knows its place."""
    return next(key for key in data if key == name)


def trace(data: object, path: Iterable[str | int], start: str) -> str:
    """Find the deepest key on a path into `data` that the user wrote, or else `start`."""
    for step in path:
        if isinstance(data, dict) and step in data:
            key = written(data, str(step))
            start = key if isinstance(key, Key) else start
            data = data[step]
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            if isinstance(start, Key):
                start = Key(str(step), start.source, (*start.path, str(step)))
            data = data[step]
        else:
            break
    return start


S = TypeVar("S", bound=Section)

_EXPECTED = {
    "model_type": "should be a section of keys and values",
    "dict_type": "should be a section of keys and values",
    "tuple_type": "should be a list",
    "string_type": "should be text",
    "bool_type": "should be true or false",
    "bool_parsing": "should be true or false",
    "int_type": "should be a whole number",
    "int_parsing": "should be a whole number",
    "int_from_float": "should be a whole number",
    "int_parsing_size": "is too large",
    "float_type": "should be a number",
    "float_parsing": "should be a number",
}


_short = reprlib.Repr()
_short.maxstring, _short.maxlevel = 80, 1


def found(value: object) -> str:
    """Quote the value that a message is about, cut short if it is long."""
    return f"found {_short.repr(value)}"


class Diagnostics:
    """The errors and warnings of one load, in order and without repeats."""

    def __init__(self) -> None:
        self.errors: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def error(self, key: str, message: str) -> None:
        """Record a problem that stops the load."""
        self.errors[_line(key, message)] = None

    def warn(self, key: str, message: str) -> None:
        """Record a problem that does not."""
        self.warnings[_line(key, message)] = None

    def failure(self) -> SettingsError:
        """Make the one error that lists all the problems."""
        if len(self.errors) == 1:
            return SettingsError(*self.errors)
        lines = "".join(f"\n  {line}" for line in self.errors)
        return SettingsError(f"The settings have {len(self.errors)} problems:{lines}")

    def section(self, key: str, value: object) -> Data:
        """Return a value that has to be a mapping. An empty or wrong one counts as `{}`."""
        if isinstance(value, dict):
            return value
        if value is not None:
            self.error(key, f"{_EXPECTED['dict_type']}, {found(value)}")
        return {}

    def without(self, data: Data, *deprecated: str) -> Data:
        """Drop keys that ML-Agents still accepts but does nothing with, warning if one is on."""
        for key, value in data.items():
            if key in deprecated and value:
                self.warn(key, f"deprecated and ignored, {found(value)}")
        return {key: value for key, value in data.items() if key not in deprecated}

    def build(self, kind: type[S], key: str, data: object, *, partial: bool = False) -> S | None:
        """Check the data under `key` against a section. `partial` data may lack required keys."""
        try:
            return kind.model_validate(data, context=self)
        except ValidationError as error:
            for problem in error.errors():
                where = trace(data, problem["loc"], key)
                if problem["type"] == "missing":
                    if not partial:
                        self.error(where, _missing(where, problem))
                elif problem["type"] != "default_factory_not_called":  # follows from another
                    self.error(where, _explain(problem))
            return None

    def filter_keys(self, kind: type[Section], data: Data) -> Data:
        """Report and remove a section's stray keys, and round down counts as ML-Agents does."""
        kept = {}
        for key, value in data.items():
            field = kind.model_fields.get(key)
            if not kind.accepts(str(key)):
                self._stray(kind, key, value)
            elif field and field.annotation is int and _fractional(value):
                self.warn(key, f"should be a whole number, {found(value)}; using {int(value)}")
                kept[key] = int(value)
            else:
                kept[key] = value
        return kept

    def _stray(self, kind: type[Section], key: str, value: object) -> None:
        hint = _key_advice(key, kind.known_keys())
        trainers = [
            name
            for name, trainer in TRAINERS.items()
            if key in trainer.settings.model_fields and trainer.factory != CLONING_ONLY
        ]
        if trainers and issubclass(kind, Hyperparameters):
            hint = f"it is for trainer_type {' or '.join(trainers)}"
        if kind is RunSettings and isinstance(value, dict) and "hyperparameters" in value:
            hint = "a behavior's section belongs under behaviors"
        if kind.lenient and not (isinstance(key, Key) and key.source == COMMAND_LINE):
            self.warn(key, f"unknown key ignored, {found(value)}; {hint}")
        else:
            self.error(key, f"unknown key, {found(value)}; {hint}")


def one_line(text: str) -> str:
    """Spell out each control character, so that the text stays on one line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _line(key: str, message: str) -> str:
    return one_line(f"{place(key)}: {message}")


def _fractional(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value) and not value.is_integer()


def _missing(where: str, problem: ErrorDetails) -> str:
    name = problem["loc"][-1]
    if name == where:
        return "needs a value"
    return f"needs {name}" if isinstance(name, str) else f"too short, {found(problem['input'])}"


def _explain(problem: ErrorDetails) -> str:
    """Put one of pydantic's errors in the words of a config file."""
    value = problem["input"]
    if isinstance(error := problem.get("ctx", {}).get("error"), PluginError):
        return str(error)
    if problem["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
        return f"unknown choice, {found(value)}; {nearest(str(value), choices)}"
    if problem["type"] == "less_than_equal":
        return f"should be at most {problem['ctx']['le']:,}, {found(value)}"
    message = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
    if problem["type"] == "value_error" and isinstance(value, dict):
        return message
    return f"{_EXPECTED.get(problem['type'], message)}, {found(value)}"


SUCCESSORS = {
    "trainer": "trainer_type",
    "use_recurrent": "network_settings.memory",
    "use_curiosity": "reward_signals.curiosity",
    "curiosity_strength": "reward_signals.curiosity.strength",
    "curiosity_enc_size": "reward_signals.curiosity.network_settings.hidden_units",
    "pretraining": "behavioral_cloning",
    "play_against_current_self_ratio": "self_play.play_against_latest_model_ratio",
}


def _key_advice(key: str, valid: Collection[str]) -> str:
    """Say where a stray key belongs, what replaced it, or which key it resembles."""
    if key in SUCCESSORS:
        return f"it is an old key; today's is {SUCCESSORS[key]}"
    if key in _HOMES:
        return f"it belongs {_HOMES[key]}"
    return nearest(key, valid) if valid else "none is known here"


def _sections(annotation: object) -> Iterator[type[Section]]:
    """Yield the sections that a type is made of."""
    for part in get_args(annotation):
        yield from _sections(part)
    if annotation is Hyperparameters:
        yield from (trainer.settings for trainer in TRAINERS.values())
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation


def _homes(section: type[Section], path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield every key with the place that it is valid in."""
    for key in section.model_fields:
        yield key, f"under {'.'.join(path)}" if path else "at the top level"
    for key, field in section.model_fields.items():
        if key != "default_settings":
            named = ("NAME",) if key in ("behaviors", "environment_parameters") else ()
            for inner in _sections(field.annotation):
                yield from _homes(inner, (*path, key, *named))


# Where a key is valid in several places, the first is named.
_HOMES = dict(reversed(list(_homes(RunSettings, ()))))
