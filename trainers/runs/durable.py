"""Writes that a crash or a power cut leaves either whole or undone."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from trainers.errors import OutputError

PARTIAL = ".partial"
_RETRY_SECONDS = (0.02, 0.1, 0.5) if sys.platform == "win32" else ()


@contextlib.contextmanager
def synced(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing, and see its content onto the disk before closing it."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file, so that a reader finds all of the old content or all of the new."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with synced(partial) as file:
            file.write(content)
        if path.exists():
            with contextlib.suppress(OSError):  # some mounted drives have no modes
                shutil.copymode(path, partial)
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_output(path: Path) -> Iterator[None]:
    """Make the folder for a file that the user asked for, and report a failure to write it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}") from error


def rename(source: Path, target: Path) -> None:
    """Rename a file or folder in one step, and see the new name onto the disk."""
    for pause in _RETRY_SECONDS:  # on Windows, any reader or virus scanner is in the way
        with contextlib.suppress(PermissionError):
            source.replace(target)
            break
        time.sleep(pause)
    else:
        source.replace(target)
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    """See a folder's entries onto the disk. Windows and some network drives have no such call."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
