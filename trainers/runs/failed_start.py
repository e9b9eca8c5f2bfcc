"""Clearing away a start in which training never began, without touching what a user put there."""

import contextlib
import re
from pathlib import Path

from trainers.runs.durable import rename
from trainers.runs.names import CONFIGURATION, LOGS, RECORD, SOURCES
from trainers.settings.secrets import SECRETS, SECRETS_FILE

_OURS = re.compile(
    "|".join(map(re.escape, (RECORD, CONFIGURATION, SECRETS_FILE, f"{SECRETS}/.gitignore")))
    + rf"|{SOURCES}/\d+/({re.escape(CONFIGURATION)}|changes\.diff|(files|untracked)/.+)"
    + rf"|{LOGS}/(launch-\d+/)?Player-\d+(-prev)?\.log"
    + r"|metrics\.jsonl|[^/]+/events\.out\.tfevents\.\d+\.brainyard"
)


def move_own_files(folder: Path, target: Path) -> None:
    """Move what a failed start wrote, in place of what the one before it wrote."""
    delete_own_files(target, target)
    for file in _own_files(folder):
        moved = target / file.relative_to(folder)
        moved.parent.mkdir(parents=True, exist_ok=True)
        rename(file, moved)
        if "tfevents" in file.name:
            _remove_if_empty(file.parent)
    for name in (SOURCES, LOGS, SECRETS):
        _remove_if_empty(folder / name)


def delete_own_files(folder: Path, part: Path) -> None:
    """Delete what a failed start wrote in one part of a run's folder."""
    for file in _own_files(folder):
        if file.is_relative_to(part):
            file.unlink()
    _remove_if_empty(part)


def _own_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [file for file in files if _OURS.fullmatch(file.relative_to(folder).as_posix())]


def _remove_if_empty(folder: Path) -> None:
    for path in sorted([folder, *folder.rglob("*")], reverse=True):
        with contextlib.suppress(OSError):  # a file, or a folder that holds one
            path.rmdir()
