"""What a message advises: the word that was probably meant, or a whole command to paste."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

TARGET = "<target>"
"""Stands for a command's game or config word, among the options to leave out."""

# A game's arguments may be secret, so no printed command shows them. It has one of these instead.
HIDDEN = "<hidden>"
"""Stands for `--env-args` that the user has to type again."""
SAVED = "<saved>"
"""Stands for the `--env-args` of the run that is continued or initialized from."""

ONLY_AT_THE_START = ("--force", "--initialize-from")
"""The options to leave out of a command that resumes a run."""

_REPEATABLE = ("--set", "--model")


class Command(NamedTuple):
    """A parsed command line. Each option is one word, with its full name."""

    name: Sequence[str]  # empty for training and playing
    targets: Sequence[str]
    options: Sequence[str]
    env_args: Sequence[str] | None
    explicit: "Command | None" = None  # with all that a resumed run remembers spelled out

    def words(self, *options: str, without: Collection[str] = ()) -> list[str]:
        """Return the words to print, with `options` in place of any of the same name."""
        if self.explicit and "--resume" in without:
            return self.explicit.words(*options, without=without)
        dropped = {*without, *({_name(option) for option in options} - {*_REPEATABLE})}
        shown = [each for each in self.options if not re.match("--set=.*env_args", each, re.DOTALL)]
        kept = [option for option in shown if _name(option) not in dropped]
        targets = () if TARGET in dropped else self.targets
        words = [*self.name, *targets, *kept, *options]
        if not (self.env_args or len(shown) < len(self.options)) or "--env-args" in dropped:
            return words
        saved = "--resume" in options or list(self.env_args or ()) == [SAVED]
        return [*words, "--env-args", SAVED if saved else HIDDEN]


_running: list[Command] = []


@contextlib.contextmanager
def running(command: Command) -> Iterator[None]:
    """Base suggestions on this command for the length of a `with` block."""
    _running.append(command)
    try:
        yield
    finally:
        _running.pop()


def is_command_running() -> bool:
    """Return whether the caller is the command line, and not a user of the Python API."""
    return bool(_running)


def suggestion(purpose: str, *options: str, without: Collection[str] = ()) -> str:
    """Return lines to end a message with: a purpose, and the running command with other options.

    The text is empty for a caller of the Python API, who typed no command.
    """
    if not _running:
        return ""
    return f"\n{purpose}:\n  {command_line(_running[-1].words(*options, without=without))}"


def program() -> list[str]:
    """Return the words that start this program again, the way the user started it."""
    script, python = Path(sys.argv[0]), Path(sys.executable)
    if script.name == "learn.py":
        found = shutil.which(python.name)
        return [python.name if found and Path(found) == python else str(python), sys.argv[0]]
    if script.stem == "brainyard" and not shutil.which("brainyard"):
        return [sys.argv[0]]
    return ["brainyard"]


def command_line(words: Sequence[str]) -> str:
    """Quote this program and its arguments for this system's shell."""
    quote = quote_for_windows if os.name == "nt" else shlex.quote
    return " ".join(map(quote, [*program(), *words]))


def quote_for_windows(word: str) -> str:
    """Quote a word in which cmd or PowerShell would act on a character such as `&` or `;`."""
    if re.fullmatch(r"(?!-[^-]*[.:])[\w=+:./\\-]+", word):  # PowerShell splits `-a.b`
        return word
    return '"' + subprocess.list2cmdline([f" {word}"])[2:]  # the space makes it add quotes


def _name(option: str) -> str:
    return option.partition("=")[0]


def nearest(word: str, valid: Collection[str]) -> str:
    """Name the valid word that is most like this one, or all of them if none is close."""
    by_lower_case = {one.lower(): one for one in valid}
    if close := get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"expected one of {', '.join(valid)}"
