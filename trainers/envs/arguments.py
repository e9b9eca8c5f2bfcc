"""`--env-args` as the keyword arguments of a Python game's constructor."""

import ast
from collections.abc import Sequence

from trainers.errors import SettingsError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_arguments(words: Sequence[str]) -> dict[str, object]:
    """Read `key=value` words. A value is a Python literal, `true`, `false`, `null`, or text."""
    arguments = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key.isidentifier():
            raise SettingsError(
                f"--env-args for this game are key=value pairs, such as gravity=-5.0: got {word!r}"
            )
        arguments[key] = _parse_value(text)
    return arguments


def _parse_value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)
