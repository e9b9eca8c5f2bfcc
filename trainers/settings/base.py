"""What all sections of the settings share."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

OURS = object()
"""Marks a setting that ML-Agents does not have."""


@dataclass(frozen=True)
class ValidRange:
    """Marks the range that a setting can train in. A value outside it still loads."""

    least: float
    most: float = float("inf")


def _parse_integer(value: object) -> object:
    """Read `5e5` and `5.0e4`, which YAML leaves as text, as the numbers they are."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: object) -> object:
    """Read a name that happens to look like a number as text."""
    return str(value) if isinstance(value, int | float | PurePath) else value


def _check_float32(value: float) -> float:
    if abs(value) > 3.4028235e38:
        raise ValueError("is too large for the game's 32-bit floats")
    return value


def _portable(path: str) -> str:
    """Turn backslashes into the slashes that every system accepts."""
    if any(character < " " for character in path):
        raise ValueError("a backslash in double quotes is an escape; use single quotes or slashes")
    return path.replace("\\", "/")


Integer = Annotated[int, BeforeValidator(_parse_integer)]
Int32 = Annotated[Integer, Field(ge=-(2**31), lt=2**31)]
Float32 = Annotated[float, AfterValidator(_check_float32)]
Text = Annotated[str, BeforeValidator(_text)]
PathText = Annotated[Text, AfterValidator(_portable)]
Count = Annotated[Integer, ValidRange(1)]
Weight = Annotated[float, ValidRange(0)]
Fraction = Annotated[float, ValidRange(0, 1)]


class Section(BaseModel):
    """A frozen group of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    lenient: ClassVar[bool] = False
    """ML-Agents ignores a stray key in this section, so in a file it only draws a warning."""

    @classmethod
    def leaves_unset(cls, key: str, value: object) -> bool:
        """Return whether this is a `null` that means "not given" rather than "off"."""
        field = cls.model_fields.get(key)
        return value is None and field is not None and type(None) not in get_args(field.annotation)

    @classmethod
    def accepts(cls, key: str) -> bool:
        """Return whether the key is valid in this section."""
        return key in cls.model_fields

    @classmethod
    def known_keys(cls) -> list[str]:
        """List the keys to suggest in place of an unknown one."""
        return list(cls.model_fields)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the accepted keys and values in the form that pydantic is to validate."""
        return data

    @classmethod
    def marks(cls, key: str) -> list[object]:
        """List the marks, such as `OURS`, on one of the settings."""
        return cls.model_fields[key].metadata if key in cls.model_fields else []

    @property
    def is_unchecked(self) -> bool:
        """Whether any part belongs to a plug-in that was not imported to check it."""
        return any(isinstance(value, Section) and value.is_unchecked for _, value in self)

    def given(self) -> dict[str, Any]:
        """Return the settings that were written, and not left to their defaults."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def walk(self) -> Iterator[tuple[tuple[str, ...], list[object], Any]]:
        """Yield the path, marks and value of every setting here and in nested sections."""
        for key, value in self:
            yield (key,), self.marks(key), value
            if isinstance(value, Section):
                for path, marks, inner in value.walk():
                    yield (key, *path), marks, inner

    @model_validator(mode="before")
    @classmethod
    def _filter_keys(cls, data: object, info: ValidationInfo) -> object:
        """Drop empty keys. When reading a file, the context is its `Diagnostics`."""
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if not cls.leaves_unset(key, value)}
        return cls.prepare(given if info.context is None else info.context.filter_keys(cls, given))
