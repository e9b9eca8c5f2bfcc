"""Safe access to the files of runs and sweeps: whole writes, locks and format versions."""

import contextlib
import itertools
import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock, Timeout

from trainers.errors import BrainyardError, ModelError, OutputError
from trainers.runs.names import unused_id_option

logger = logging.getLogger(__name__)

PARTIAL = ".partial"
_RETRY_SECONDS = (0.02, 0.1, 0.5) if sys.platform == "win32" else ()

T = TypeVar("T")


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


class AppendOnlyFile:
    """Appends whole records or nothing, and holds no handle between writes."""

    def __init__(self, path: Path, header: bytes = b"") -> None:
        self.path = path
        self._header = header
        self._warned = False

    def append(self, records: bytes) -> None:
        """Add to the end of the file, after the header if the file is new."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                size = file.tell()
                remaining = records if size else self._header + records
                try:
                    while remaining:
                        remaining = remaining[file.write(remaining) :]
                except OSError:
                    file.truncate(size)
                    raise
        except OSError as error:
            self.warn(error)

    def warn(self, error: OSError) -> None:
        """Say, the first time only, that the file could not be written."""
        if not self._warned:
            logger.warning(
                "Cannot write %s: %s. The run goes on, and its curves will have a gap.",
                self.path,
                error.strerror,
            )
        self._warned = True


def private_path(folder: Path, suffix: str) -> Path:
    """Return the place for a folder's lock or scratch files.

    It is outside the folder, which Windows could not move with a file open inside.
    """
    return folder.parent / ".brainyard" / f"{folder.name}.{suffix}"


def suggest_another_id(error: BrainyardError, taken: Path) -> BrainyardError:
    """Add to an error the command that uses a free `--run-id` in place of a taken folder."""
    option = unused_id_option(taken)
    return error.suggest("To start another run", option, without=["--resume", "--force"])


def already_taken(folder: Path, kind: str, without: Sequence[str] = ()) -> BrainyardError:
    """Make the error for a folder that holds a "run" or "sweep", with a command for each way on.

    The command that resumes leaves out the flags in `without`.
    """
    error = OutputError(
        f"{folder} already holds a {kind}. Continue it with --resume, choose another "
        "--run-id, or pass --force to move it aside and start again"
    )
    error.suggest("To continue it", "--resume", without=without)
    return suggest_another_id(error, folder).suggest("To move it aside", "--force")


def move_aside(folder: Path, why: str) -> Path:
    """Rename a folder to an unused `<name>.<why>-<date>-<time>`, and return that."""
    stem = f"{folder.name}.{why}-{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    aside = next(path for path in map(folder.with_name, names) if not path.exists())
    rename(folder, aside)
    return aside


@contextlib.contextmanager
def locked(folder: Path, holder: str) -> Iterator[None]:
    """Keep other trainers and sweeps out of a folder. `holder` is "trainer" or "sweep"."""
    path = private_path(folder, "lock")
    lock = FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        busy = f"Another {holder} is using {folder}. Stop it, or choose another --run-id."
        raise suggest_another_id(OutputError(busy), folder) from None
    except OSError as error:
        raise OutputError(f"Cannot use {folder}: {error}") from error
    try:
        yield
    finally:
        lock.release()


def read_versioned(
    path: Path,
    newest_format: int,
    parse: Callable[[Any], T],
    damaged: Callable[[str], BrainyardError] = OutputError,
) -> T:
    """Read a JSON object that has a `format` number, and return what `parse` makes of it.

    Raises `damaged` if the file is unreadable or invalid, and `ModelError` for a later format.
    """
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > newest_format:
            raise ModelError(
                f"{path} has format {content['format']}, and this version of Brainyard reads "
                f"formats up to {newest_format}. Upgrade Brainyard to use it."
            )
        return parse(content)
    except OSError as error:
        raise damaged(f"Cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(f"{path} is damaged: it is cut short or garbled") from error
