"""Parse with docopt, accepting what `mlagents-learn` accepts and naming what is wrong."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any

from docopt import DocoptExit, docopt

from trainers.cli.usage import COMMANDS, LEARN
from trainers.errors import BrainyardError
from trainers.errors.advice import Command
from trainers.settings.paths import typed_path

_OPTION = re.compile(r"^  (?:-h, )?(--[a-z-]+)=?(\S*)", re.MULTILINE)
_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")  # web pages and word processors swap them in


class UsageError(BrainyardError):
    """The command line itself is wrong."""


class Arguments(dict[str, Any]):
    """The options and words that were typed, by name. Any other reads as None."""

    def __init__(self, typed: dict[str, Any], words: Sequence[str], command: Command) -> None:
        super().__init__(typed)
        self.words, self.command = words, command

    def __missing__(self, option: str) -> None:
        return None

    def changed(self, values: dict[str, Any]) -> "Arguments":
        """Return a copy with other values. None removes an option."""
        typed = {name: value for name, value in (self | values).items() if value is not None}
        return Arguments(typed, self.words, self.command)

    def keywords(self, *options: str) -> dict[str, Any]:
        """Return these options as keyword arguments, leaving the untyped to the API's defaults."""
        return {name.removeprefix("--"): self[name] for name in options if name in self}

    def check_range(self, option: str, least: int, most: int | None = None) -> None:
        """Refuse a number that is typed and outside these bounds."""
        number = self.get(option, least)
        if number < least or (most is not None and number > most):
            wanted = f"at least {least}" if most is None else f"a number from {least} to {most}"
            raise UsageError(f"{option} needs {wanted}, not {number}.")


def parse(words: Sequence[str]) -> Arguments:
    """Match a command line to its command's usage, or print that and exit if asked for help.

    As with `mlagents-learn`, an option may be abbreviated, its last use counts, and `--env-args`
    takes the rest of the line. docopt alone refuses a repeated option, and does not say what is
    wrong with an unknown or ambiguous one.
    """
    name = [word for word in words[:1] if word in COMMANDS]
    usage = (COMMANDS[name[0]] if name else LEARN).usage
    placeholders = dict(_OPTION.findall(usage))
    targets: list[str] = []
    options: dict[str | int, str] = {}  # by name, or by position if they may be repeated
    env_args = None
    rest = iter(words[len(name) :])
    for index, word in enumerate(rest):
        if not word.startswith(_DASHES):
            targets.append(word)
            continue
        written, equals, value = word.partition("=")
        option = _full_name(written, list(placeholders))
        if option == "--env-args":
            env_args = [value] if equals else list(rest)
        elif placeholders[option]:
            repeats = f"[{option}={placeholders[option]}]..." in usage
            value = value if equals else next(rest, "--")
            if (value.startswith("--") and not equals) or not (value or option == "--comment"):
                raise UsageError(f"{option} needs a value.")
            options[index if repeats else option] = f"{option}={value}"
        elif equals:
            raise UsageError(f"{option} takes no value.")
        else:
            options[option] = option
    try:
        found = docopt(usage, [*name, *targets, *options.values()])
    except DocoptExit as error:
        if not name and (late := [word for word in targets[1:] if word in COMMANDS]):
            raise UsageError(f"Put the command {late[0]!r} first.") from None
        given = ", ".join(map(repr, [*name, *targets]))
        raise UsageError(
            f"These words do not fit the command: {given}. A path with spaces needs quotes.\n"
            f"{error.usage.rstrip()}"
        ) from None
    typed = {
        key: _read(key, placeholders.get(key, ""), value)
        for key, value in found.items()
        if value not in (None, False, []) and key not in name
    }
    command = Command(name, targets, list(options.values()), env_args)
    return Arguments(typed, words, command).changed({"--env-args": env_args})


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


def _read(option: str, placeholder: str, text: Any) -> object:
    """Convert an option's text to the type that its placeholder stands for."""
    if placeholder not in _READERS:
        return text
    read, wanted = _READERS[placeholder]
    try:
        return read(text)
    except ValueError:
        raise UsageError(f"{option} needs {wanted}, not {text!r}.") from None


def _seconds(text: str) -> float:
    if not float(text) > 0:  # NaN too
        raise ValueError
    return float(text)


def _step(text: str) -> int | str:
    if text != "best" and not text.isdecimal():
        raise ValueError
    return text if text == "best" else int(text)


def _levels(text: str) -> int | list[float]:
    if text.isdecimal():
        return int(text)
    return [float(word.removesuffix("%")) for word in text.replace(",", " ").split()]


_READERS: dict[str, tuple[Callable[[str], object], str]] = {
    **dict.fromkeys(["<n>", "<steps>", "<port>", "<pixels>"], (int, "a whole number")),
    # Shells leave the `~` of `--option=~/file` alone.
    **dict.fromkeys(["<file>", "<folder>", "<path>"], (typed_path, "a path")),
    "<x>": (float, "a number"),
    "<seconds>": (_seconds, "more than 0 seconds"),
    "<step>": (_step, "a step or the word best"),
    "<levels>": (_levels, "a count, or strengths such as 40,70,100"),
    "<tags>": (lambda text: [tag.strip() for tag in text.split(",")], "tags"),
}
