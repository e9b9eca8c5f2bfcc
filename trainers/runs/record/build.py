"""The hash of a Unity build, worked out in the background since builds run to gigabytes."""

import hashlib
import logging
import os
import threading
from pathlib import Path

from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.errors import GameError

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
_WAIT_SECONDS = 2


def find_build(env_path: str | None) -> Path | None:
    """Return the executable that a game's name stands for, if it is a Unity build that exists."""
    if env_path is None or not is_unity(env_path):
        return None
    try:
        return find_executable(env_path)
    except GameError:
        return None  # launching it will say so


class BuildHash:
    """The SHA-256 of a build's files, in `value` once it is known."""

    def __init__(self, executable: Path) -> None:
        self.value: str | None = None
        self._abandoned = threading.Event()
        self._thread = threading.Thread(
            target=self._hash, args=(executable,), name="build hash", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Wait briefly for the hash, then give it up."""
        self._thread.join(_WAIT_SECONDS)
        self._abandoned.set()
        self._thread.join()

    def _hash(self, executable: Path) -> None:
        digest = hashlib.sha256()
        try:
            for name, path in sorted(_build_files(executable).items()):
                digest.update(b"%s\0%d\0" % (os.fsencode(name), path.stat().st_size))
                with path.open("rb") as file:
                    while chunk := file.read(_CHUNK_BYTES):
                        if self._abandoned.is_set():
                            return
                        digest.update(chunk)
        except OSError as error:
            logger.warning("The record will have no hash of the build: %s", error)
        else:
            self.value = digest.hexdigest()


def _build_files(executable: Path) -> dict[str, Path]:
    """Gather the game by relative name. Its executable alone is the same for every Unity game."""
    root = executable.parent
    if root.parts[-2:] == ("Contents", "MacOS"):
        root = root.parent
        files = list(root.rglob("*"))
    else:
        data = (root / f"{executable.stem}_Data").rglob("*")
        files = [executable, *data, *root.glob("GameAssembly.*"), *root.glob("UnityPlayer.*")]
    names = {path.relative_to(root).as_posix(): path for path in files if path.is_file()}
    # A running player writes its timers and logs into the build.
    return {
        name: path
        for name, path in names.items()
        if "ML-Agents/Timers/" not in name and not name.endswith(".log")
    }
