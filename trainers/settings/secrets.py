"""Secret-looking `env_args`, which stored files hold as placeholders such as `<secret-1>`."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

SECRETS = "run_secrets"
SECRETS_FILE = f"{SECRETS}/env_args.json"
PLACEHOLDER = re.compile(r"<secret-([1-9][0-9]{0,5})>")
DISTINCTIVE = 8  # characters; a shorter secret may be any word or number in a program or a log

_NAME = (
    r"(?:token(?!s)|secret|passw|passphrase|pwd|credential|cookie|bearer|webhook|signature|jwt"
    r"|authoriz|licen[cs]e|(?:api|access|app|auth|private)key"
    # These count only as whole words, as in `api_key` or `apiKey` but not `monkey`.
    r"|(?:(?<![a-z])|(?-i:(?=[A-Z])))(?:key|auth|pass|pin|dsn|serial|session)(?![a-z]))[\w.-]*"
)
_FLAG = re.compile(rf"(?:[-+/][\w.-]*?)?{_NAME}", re.IGNORECASE)
_INSIDE = re.compile(
    rf"{_NAME}[\"']?[=:,\s]+(.+)"  # name=value, and all that follows it
    r"|://([^/\s]+)@"  # a URL's user and password
    r"|\b(?-i:((?:sk-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|AIza|eyJ)[\w.-]{12,}))",
    re.IGNORECASE | re.DOTALL,
)
_DEEPEST = 4  # a stored config lies at most this far below its run's or sweep's folder


class Secrets:
    """The values behind the placeholders of one run or sweep, numbered from 1."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = list(values)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's secrets. A run that was shared without them has none."""
        try:
            stored = json.loads((folder / SECRETS_FILE).read_bytes())
            return cls(TypeAdapter(list[str]).validate_python(stored))
        except (OSError, ValueError):
            return cls()

    @classmethod
    def around(cls, file: Path) -> Self:
        """Read the secrets of the run or sweep that holds a file."""
        folders = Path(file).absolute().parents[:_DEEPEST]
        return next((found for found in map(cls.read, folders) if found.values), cls())

    def hide_arguments(self, words: Sequence[str]) -> list[str]:
        """Return arguments with a placeholder for each secret-looking value, and remember those."""
        return [
            self._placeholder(word) if _FLAG.fullmatch(before) else _INSIDE.sub(self._inside, word)
            for before, word in zip(["", *words], words, strict=False)
        ]

    def hide_in(self, text: str) -> str:
        """Return a text with a placeholder wherever it quotes a remembered value."""
        if not self.values:
            return text
        known = "|".join(map(re.escape, sorted(self.values, key=len, reverse=True)))
        pattern = rf"{PLACEHOLDER.pattern}|(?<![^\W_])(?:{known})(?![^\W_])"
        return re.sub(pattern, lambda found: self._placeholder(found[0]), text)

    def reveal(self, data: Any) -> Any:
        """Return JSON-like data with the real value for each placeholder that is known."""
        if isinstance(data, dict):
            return {key: self.reveal(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.reveal(item) for item in data]
        return PLACEHOLDER.sub(self._value, data) if isinstance(data, str) else data

    def _placeholder(self, value: str) -> str:
        if not value or PLACEHOLDER.fullmatch(value):
            return value
        if value not in self.values:
            self.values.append(value)
        return f"<secret-{self.values.index(value) + 1}>"

    def _inside(self, found: re.Match[str]) -> str:
        group = found.lastindex or 0
        start, end = (position - found.start() for position in found.span(group))
        return found[0][:start] + self._placeholder(found[group]) + found[0][end:]

    def _value(self, found: re.Match[str]) -> str:
        number = int(found[1])
        return self.values[number - 1] if number <= len(self.values) else found[0]
