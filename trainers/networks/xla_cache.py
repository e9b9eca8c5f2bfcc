"""Keeping compiled updates on disk, so that the next launch need not compile them.

XLA writes and reads the entries. It fails on a damaged one, so each gets a checksum beside it.
"""

import atexit
import contextlib
import hashlib
import os
import platform
import shutil
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from trainers.runs.record.machine import hardware

VARIABLE = "BRAINYARD_CACHE"
MAX_BYTES = 2**26
_FLAG = "--tf_xla_persistent_cache"
_ABANDONED_SECONDS = 3600  # a younger file may be one that another run is writing


def cache_folder() -> Path | None:
    """Return where compiled code is kept, or None if the user has turned that off."""
    chosen = os.environ.get(VARIABLE) or user_cache_path("brainyard", appauthor=False)
    return None if chosen == "off" else Path(chosen, "xla").absolute()


def enable_cache() -> None:
    """Point XLA at the cache, if that has room. It must come before TensorFlow is imported."""
    folder, flags = cache_folder(), os.environ.get("TF_XLA_FLAGS", "")
    # On Windows, XLA reads its flags in the system's code page and its paths in UTF-8.
    if folder is None or _FLAG in flags or (os.name == "nt" and not str(folder).isascii()):
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        clean(folder)
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 * MAX_BYTES:
            ours = f'{_FLAG}_directory="{folder.as_posix()}" {_FLAG}_prefix={_key()}'
            os.environ["TF_XLA_FLAGS"] = f"{flags} {ours} {_FLAG}_device_types=CPU".strip()
            atexit.register(add_checksums)


def add_checksums() -> None:
    """Vouch for the entries that XLA has just written."""
    with contextlib.suppress(OSError):
        for entry in folder.glob("*.pb") if (folder := cache_folder()) else ():
            if not (checksum := entry.with_suffix(".sha256")).exists():
                checksum.write_bytes(_checksum(entry))


def clean(folder: Path) -> None:
    """Keep the newest `MAX_BYTES` of the entries that match their checksums."""
    total = 0
    for entry in sorted(folder.glob("*.pb"), key=lambda path: -path.stat().st_mtime):
        checksum = entry.with_suffix(".sha256")
        total += entry.stat().st_size
        if total > MAX_BYTES or not checksum.exists() or checksum.read_bytes() != _checksum(entry):
            checksum.unlink(missing_ok=True)
            entry.unlink(missing_ok=True)
    for file in folder.iterdir():
        abandoned = time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
        if not file.with_suffix(".pb").exists() and (abandoned or file.suffix == ".sha256"):
            file.unlink(missing_ok=True)


def _checksum(entry: Path) -> bytes:
    return hashlib.sha256(entry.read_bytes()).digest()


def _key() -> str:
    """Identify the compiler and the processor, since machines can share a home folder."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    processor = platform.machine(), hardware()["processor"], extensions
    compiler = version("tensorflow"), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((compiler, processor)).encode()).hexdigest()[:12]
