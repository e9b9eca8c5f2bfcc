"""What run folders and sweep folders share: their lock, and the reading of versioned JSON."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from trainers.errors import BrainyardError, ModelError, OutputError
from trainers.runs.names import unused_id_option

T = TypeVar("T")


def private_path(folder: Path, suffix: str) -> Path:
    """Return the place for a folder's lock or scratch files.

    It is outside the folder, which Windows could not move with a file open inside.
    """
    return folder.parent / ".brainyard" / f"{folder.name}.{suffix}"


def suggest_another_id(error: BrainyardError, taken: Path) -> BrainyardError:
    """Add to an error the command that uses a free `--run-id` in place of a taken folder."""
    option = unused_id_option(taken)
    return error.suggest("To start another run", option, without=["--resume", "--force"])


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
    too_new: Callable[[str], BrainyardError] = ModelError,
) -> T:
    """Read a JSON object that has a `format` number, and return what `parse` makes of it.

    Raises `damaged` if the file is unreadable or invalid, and `too_new` for a later format.
    """
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > newest_format:
            raise too_new(
                f"{path} has format {content['format']}, and this version of Brainyard reads "
                f"formats up to {newest_format}. Upgrade Brainyard to use it."
            )
        return parse(content)
    except OSError as error:
        raise damaged(f"Cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(f"{path} is damaged: it is cut short or garbled") from error
