"""Copying a Unity build to other nodes."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from filelock import FileLock

from trainers.errors import GameError

LARGEST_BUILD = 2 * 2**30  # bytes; the archive passes through memory
_BESIDE = ("*.so", "*.so.*", "*.dll", "MonoBleedingEdge/**/*", "D3D12/**/*")


def can_send(executable: Path) -> bool:
    """Return whether this is a Linux or Windows build that is small enough to send."""
    files = _files(executable)
    return bool(files) and sum(path.stat().st_size for path in files) <= LARGEST_BUILD


def pack_build(executable: Path) -> tuple[str, bytes]:
    """Return a build's label, which is `DIGEST/EXECUTABLE`, and its zip archive."""
    buffer = io.BytesIO()
    try:
        with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
            for path in _files(executable):
                archive.write(path, path.relative_to(executable.parent))
    except OSError as error:
        raise GameError(f"Cannot pack the build {executable}: {error}") from error
    content = buffer.getvalue()
    return f"{hashlib.sha256(content).hexdigest()[:16]}/{executable.name}", content


def unpack_build(label: str, fetch: Callable[[], bytes], cache: Path) -> Path:
    """Return the executable in `cache`, first fetching the archive if it is not there."""
    folder = cache / PurePosixPath(label).parent
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / ".lock"):
            if not folder.exists():
                _extract(fetch(), folder)
    except OSError as error:
        raise GameError(f"Cannot unpack the build into {folder}: {error}") from error
    return cache / label


def _extract(content: bytes, folder: Path) -> None:
    """Fill a new folder, which appears whole or not at all."""
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        zipfile.ZipFile(io.BytesIO(content)) as archive,
    ):
        for member in archive.infolist():
            path = Path(archive.extract(member, Path(scratch, "build")))
            path.chmod(member.external_attr >> 16 & 0o777)
        Path(scratch, "build").rename(folder)


def _files(executable: Path) -> list[Path]:
    """List what Unity puts in a Linux or Windows build, or nothing if this is not one."""
    data = executable.with_name(f"{executable.stem}_Data")
    if not data.is_dir():
        return []
    beside = (path for pattern in _BESIDE for path in executable.parent.glob(pattern))
    # A running player writes its timers into the build.
    return sorted(
        path
        for path in {executable, *data.rglob("*"), *beside}
        if path.is_file() and path.parent.parts[-2:] != ("ML-Agents", "Timers")
    )
