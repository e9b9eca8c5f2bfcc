"""Finding the recordings that a `demo_path` names, and passing over those of no use."""

import logging
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from trainers.demos.reader import Demo, DemoError, read_demo
from trainers.settings.paths import typed_path

logger = logging.getLogger(__name__)

Used = TypeVar("Used")

LISTED_PROBLEMS = 5


def check_demos(demo_path: str) -> None:
    """Raise `DemoError` unless at least one of the recordings can be read."""
    next(_usable(demo_path, lambda demo: demo, []))


def load_demos(demo_path: str, use: Callable[[Demo], Used]) -> list[Used]:
    """Apply `use` to each recording. One that raises `DemoError` is left out, unless all do."""
    problems: list[str] = []
    used = list(_usable(demo_path, use, problems))
    if problems:
        total = len(used) + len(problems)
        logger.warning("Left out %d of %d recordings:%s", len(problems), total, _listed(problems))
    return used


def _usable(demo_path: str, use: Callable[[Demo], Used], problems: list[str]) -> Iterator[Used]:
    path = typed_path(demo_path)
    files = _files(path)
    for file in files:
        try:
            yield use(read_demo(file))
        except DemoError as error:
            if len(files) == 1:
                raise
            problems.append(str(error))
    if len(problems) == len(files):
        raise DemoError(f"No recording in {path} can be used:{_listed(problems)}")


def _files(path: Path) -> list[Path]:
    try:
        if path.is_dir():
            if not (files := _inside(path)):
                raise DemoError(f"The folder {path.absolute()} holds no .demo files.")
            return files
        if path.exists():
            return [path]
        beside = _inside(path.parent) if path.parent.is_dir() else []
    except OSError as error:
        raise DemoError(f"Cannot read {path}: {error.strerror}.") from error
    close = get_close_matches(path.name, [file.name for file in beside], n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise DemoError(f"{path.absolute()} does not exist.{hint}")


def _inside(folder: Path) -> list[Path]:
    """List a folder's recordings, without the hidden companions that macOS gives to files."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in entries if entry.suffix.lower() == ".demo")


def _listed(problems: list[str]) -> str:
    lines = problems[:LISTED_PROBLEMS]
    if more := len(problems) - len(lines):
        lines.append(f"and {more} more")
    return "".join("\n  " + line.replace("\n", "\n  ") for line in lines)
