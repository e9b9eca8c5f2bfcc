"""Parse with docopt, accepting what `mlagents-learn` accepts and naming what is wrong."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from docopt import DocoptExit, docopt

from trainers.errors import BrainyardError
from trainers.errors.advice import Command
from trainers.settings.paths import typed_path

Number = TypeVar("Number", int, float)

_OPTION = re.compile(r"^  (?:-h, )?(--[a-z-]+)(=\S+)?", re.MULTILINE)
_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")  # web pages and word processors swap them in
_NO_COMMAND = Command((), (), (), None)


class UsageError(BrainyardError):
    """The command line itself is wrong."""


class Arguments(dict[str, Any]):
    """What docopt found, by name. An option that was not typed is None, False or empty."""

    def __init__(
        self, found: Mapping[str, Any], words: Sequence[str], command: Command = _NO_COMMAND
    ) -> None:
        super().__init__(found)
        self.words = words
        self.command = command

    def __missing__(self, option: str) -> None:
        """Treat an option that this command lacks as not typed."""

    def path(self, option: str) -> Path | None:
        """Read an option's value as a path. Shells leave the `~` of `--option=~/file` alone."""
        return typed_path(self[option]) if self[option] else None

    def number(self, option: str, kind: type[Number]) -> Number | None:
        """Read an option's value as an `int` or a `float`."""
        text = self[option]
        try:
            return None if text is None else kind(text)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            raise UsageError(f"{option} needs {wanted}, not {text!r}.") from None


def parse(usage: str, words: Sequence[str], commands: Collection[str] = ()) -> Arguments:
    """Match a command line to a usage text, or print that text and exit if asked for help.

    As with `mlagents-learn`, an option may be abbreviated, its last use counts, and `--env-args`
    takes the rest of the line. docopt alone refuses a repeated option, and does not say what is
    wrong with an unknown or ambiguous one. `commands` are the words that belong first.
    """
    placeholders = dict(_OPTION.findall(usage))
    positionals: list[str] = []
    options: dict[str | int, str] = {}
    env_args = None
    rest = iter(words)
    for index, word in enumerate(rest):
        if not word.startswith(_DASHES):
            positionals.append(word)
            continue
        typed, equals, value = word.partition("=")
        name = _full_name(typed, list(placeholders))
        if name == "--env-args":
            env_args = [value] if equals else list(rest)
        elif placeholders[name]:
            repeats = f"[{name}{placeholders[name]}]..." in usage
            value = value if equals else next(rest, "--")
            if (value.startswith("--") and not equals) or not (value or name == "--comment"):
                raise UsageError(f"{name} needs a value.")
            options[index if repeats else name] = f"{name}={value}"
        elif equals:
            raise UsageError(f"{name} takes no value.")
        else:
            options[name] = name
    try:
        found = docopt(usage, [*positionals, *options.values()])
    except DocoptExit as error:
        if late := [word for word in positionals[1:] if word in commands]:
            raise UsageError(f"Put the command {late[0]!r} first.") from None
        given = ", ".join(map(repr, positionals))
        raise UsageError(
            f"These words do not fit the command: {given}. A path with spaces needs quotes.\n"
            f"{error.usage.rstrip()}"
        ) from None
    named = sum(found.get(word) is True for word in positionals[:1])
    command = Command(positionals[:named], positionals[named:], [*options.values()], env_args)
    return Arguments({**found, "--env-args": env_args}, words, command)


def _full_name(typed: str, known: Sequence[str]) -> str:
    if typed in known:
        return typed
    if typed == "-h":
        return "--help"
    longer = [name for name in known if name.startswith(typed) and typed.strip("-")]
    if len(longer) == 1:
        return longer[0]
    if longer:
        raise UsageError(f"{typed!r} could mean {' or '.join(longer)}.")
    near = difflib.get_close_matches(typed.lower(), known, n=1)
    hint = f"The nearest is {near[0]}; --help lists all." if near else "--help lists them."
    raise UsageError(f"This command has no option {typed!r}. {hint}")
