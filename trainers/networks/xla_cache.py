"""Keeping compiled updates on disk, so that the next launch need not compile them.

XLA fails the update if it cannot write an entry, or reads a damaged one. So it only ever sees a
folder in memory. We copy the entries between that and the disk, where each starts with a checksum.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from trainers.runs.record.machine import hardware
from trainers.runs.storage import write_atomically

VARIABLE = "BRAINYARD_CACHE"
MAX_BYTES = 2**26
_FLAG = "--tf_xla_persistent_cache"
_MEMORY = "ram://brainyard-xla"  # in TensorFlow's own file system
_OURS = re.compile(r"\.?[0-9a-f]{12}__\d+__\d+__\w+\..+")  # `_key()`, and then XLA's name
_CHECKSUM_BYTES = 32


def cache_folder() -> Path | None:
    """Return where compiled code is kept, or None if the user has turned that off."""
    chosen = os.environ.get(VARIABLE) or user_cache_path("brainyard", appauthor=False)
    return None if chosen == "off" else Path(chosen, "xla").absolute()


def enable_cache() -> None:
    """Have XLA keep entries, unless the user's flags do. Call it before importing TensorFlow."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if cache_folder() and _FLAG not in flags:
        ours = f"{_FLAG}_directory={_MEMORY} {_FLAG}_prefix={_key()} {_FLAG}_device_types=CPU"
        os.environ["TF_XLA_FLAGS"] = f"{flags} {ours}".strip()


@functools.cache
def load_entries() -> None:
    """Give XLA this machine's entries, once in a process."""
    if folder := _folder_in_use():
        import tensorflow as tf

        atexit.register(save_entries)
        key = _key()
        with contextlib.suppress(OSError):
            for name, content in sound_entries(folder):
                if name.startswith(key):
                    with tf.io.gfile.GFile(f"{_MEMORY}/{name}", "wb") as file:
                        file.write(content)


def save_entries() -> None:
    """Write what XLA has compiled since. A failure only means compiling again next time."""
    if folder := _folder_in_use():
        import tensorflow as tf

        tf.io.gfile.makedirs(_MEMORY)
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in tf.io.gfile.listdir(_MEMORY):
                if name.endswith(".pb") and not (folder / name).exists():
                    with tf.io.gfile.GFile(f"{_MEMORY}/{name}", "rb") as file:
                        write_entry(folder / name, file.read())


def write_entry(path: Path, content: bytes) -> None:
    """Write an entry after its checksum."""
    write_atomically(path, hashlib.sha256(content).digest() + content)


def sound_entries(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the newest `MAX_BYTES` of the entries that match their checksums, and delete the rest.

    A file that is not named as ours are is left alone.
    """
    ours, total = [path for path in folder.iterdir() if _OURS.fullmatch(path.name)], 0
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        total += len(stored)
        if total <= MAX_BYTES and hashlib.sha256(content).digest() == checksum:
            yield path.name, content
        else:
            path.unlink(missing_ok=True)


def _folder_in_use() -> Path | None:
    return cache_folder() if _MEMORY in os.environ.get("TF_XLA_FLAGS", "") else None


def _key() -> str:
    """Identify the compiler and the processor, since machines can share a home folder."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    processor = platform.machine(), hardware()["processor"], extensions
    compiler = version("tensorflow"), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((compiler, processor)).encode()).hexdigest()[:12]
