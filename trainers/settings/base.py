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

from trainers.plugins import Plugin, imports_allowed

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


class UncheckedSection(Section):
    """The settings of a plug-in that has not been imported, kept as they were written."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def accepts(cls, key: str) -> bool:
        """Accept every key, since only the plug-in knows its own."""
        return True

    @property
    def is_unchecked(self) -> bool:
        """Always true."""
        return True


def plugin_section(kind: type[Plugin], name: str, data: object, context: object) -> Section:
    """Validate a section with its plug-in's model, or keep it if that may not be imported."""
    if (record := kind.find_if_allowed(name)) is None:
        return data if isinstance(data, Section) else UncheckedSection.model_validate(data)
    with kind.wrap_errors(name, "cannot check its settings", reraise=ValueError):
        checked: Section = record.settings.model_validate(data, context=context)
    return checked


@dataclass(frozen=True)
class _Entry:
    """A plug-in's section with its key, which pydantic does not show to a value's validator."""

    kind: type[Plugin]
    name: str
    data: object

    def check(self, info: ValidationInfo) -> Section:
        return plugin_section(self.kind, self.name, self.data, info.context)


class PluginSections(Section):
    """A section whose keys, besides any fields, name plug-ins. A `null` one is left out."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, BeforeValidator(_Entry.check)]] = Field(init=False)

    plugin: ClassVar[type[Plugin]]

    @classmethod
    def accepts(cls, key: str) -> bool:
        """Accept a field, and whatever is or may be the name of a plug-in."""
        unknowable = ":" in key or not imports_allowed()
        return unknowable or key in cls.model_fields or key in cls.plugin.names()

    @classmethod
    def known_keys(cls) -> list[str]:
        """List the installed plug-ins too."""
        return cls.plugin.names()

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Pair each plug-in's section with its name."""
        return {
            key: value if key in cls.model_fields else _Entry(cls.plugin, str(key), value)
            for key, value in data.items()
            if key in cls.model_fields or value is not None
        }
