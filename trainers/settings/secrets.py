"""A game's arguments, which may be secret, and the placeholders that stand for them.

No pattern tells every secret from an ordinary argument, so all are treated alike. A file that may
be shared holds `<secret-1>`, `<secret-2>` and so on, and the values are only in `run_secrets/`.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from trainers.errors.advice import HIDDEN, SAVED

SECRETS = "run_secrets"
SECRETS_FILE = f"{SECRETS}/env_args.json"
_NUMBERED = re.compile(r"<secret-([1-9][0-9]{0,5})>")
PLACEHOLDER = re.compile(f"{_NUMBERED.pattern}|{HIDDEN}|{SAVED}")

_KEY = re.compile(r'(.*\.)?"?env_args"?(\.\d+)?')  # alone, or dotted as in `--set`
_SHORTEST_QUOTED = 4  # characters; a shorter argument may be any word or number in a message
_DEEPEST = 4  # a stored config lies at most this far below its run's or sweep's folder


class Secrets:
    """The values behind the placeholders of one run or sweep, numbered from 1."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.values = list(values)  # None for one that was lost

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's secrets. A run that was shared without them has none."""
        try:
            stored = json.loads((folder / SECRETS_FILE).read_bytes())
        except (OSError, ValueError):
            return cls()
        return cls(stored if isinstance(stored, list) else ())

    @classmethod
    def around(cls, file: Path) -> Self:
        """Read the secrets of the run or sweep that holds a file."""
        folders = Path(file).absolute().parents[:_DEEPEST]
        return next((found for found in map(cls.read, folders) if found.values), cls())

    def reserve(self, text: str) -> None:
        """Keep the numbers that a text uses from being given to new values, if theirs were lost."""
        highest = max(map(int, _NUMBERED.findall(text)), default=0)
        self.values += [None] * (highest - len(self.values))

    def hide(self, data: Any, *, inside: bool = False) -> Any:
        """Return JSON-like data with a placeholder for each of the game's arguments.

        Those are the values under a key that names `env_args`, or paired with an override's path
        that does. `inside` says that the data is already such a value.
        """
        if isinstance(data, dict):
            return {
                key: self.hide(value, inside=inside or bool(_KEY.fullmatch(key)))
                for key, value in data.items()
            }
        if not isinstance(data, list | tuple):
            return self._placeholder(data) if inside else data
        if len(data) == 2 and isinstance(data[0], list | tuple) and "env_args" in data[0]:
            return [data[0], self.hide(data[1], inside=True)]
        return [self.hide(item, inside=inside) for item in data]

    def hide_in(self, text: str) -> str:
        """Return a message or a log without the arguments that it quotes, or their values."""
        words = [str(each) for each in self.values if not isinstance(each, bool | None)]
        quoted = {part for word in words for part in (word, word.partition("=")[2])}
        long = sorted((x for x in quoted if len(x) >= _SHORTEST_QUOTED), key=len, reverse=True)
        pattern = "|".join([PLACEHOLDER.pattern, *map(re.escape, long)])
        return re.sub(pattern, HIDDEN, text) if long else text

    def reveal(self, data: Any) -> Any:
        """Return JSON-like data with the real value for each placeholder that is known."""
        if isinstance(data, dict):
            return {key: self.reveal(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.reveal(item) for item in data]
        if not isinstance(data, str):
            return data
        if whole := _NUMBERED.fullmatch(data):
            return self._value(whole)
        # Version 0.2.0 replaced parts of words too, as in `token=<secret-1>`.
        return _NUMBERED.sub(lambda found: str(self._value(found)), data)

    def _placeholder(self, value: object) -> object:
        if value is None or PLACEHOLDER.search(str(value)):
            return value
        if repr(value) not in map(repr, self.values):  # `==` would take 1 for True
            self.values.append(value)
        return f"<secret-{list(map(repr, self.values)).index(repr(value)) + 1}>"

    def _value(self, found: re.Match[str]) -> object:
        known = self.values[int(found[1]) - 1] if int(found[1]) <= len(self.values) else None
        return found[0] if known is None else known
