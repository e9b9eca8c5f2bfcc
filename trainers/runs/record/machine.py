"""What a run ran on, besides its settings: the machine, the code and the game's build."""

import contextlib
import hashlib
import logging
import os
import platform
import socket
import sys
import threading
from importlib import metadata
from pathlib import Path

import psutil

from trainers.envs.launch import is_unity
from trainers.envs.unity.process import find_executable
from trainers.errors import GameError
from trainers.plugins import (
    EncoderPlugin,
    Plugin,
    RewardSignalPlugin,
    StatsWriterPlugin,
    TrainerPlugin,
)
from trainers.runs.checkpoints import Json
from trainers.runs.record.run_json import Process
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)

_PACKAGES = (
    *("brainyard", "tensorflow", "keras", "numpy", "onnx", "onnxruntime", "tf2onnx"),
    *("mlagents-envs", "grpcio", "protobuf", "gymnasium", "pettingzoo"),
)
_LEARNING = "trainers.algorithms.", "trainers.networks.", "trainers.settings.auto"
_CHUNK_BYTES = 2**20
_WAIT_SECONDS = 2  # for a build's hash, at the end of a run


def versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that bear on results."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def hardware() -> Json:
    """Describe the machine, without loading TensorFlow. Only Linux names its CPU and GPUs."""
    processors = _values(Path("/proc/cpuinfo"), "model name")
    gpus = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return {
        "system": platform.platform(),
        "processor": processors[0] if processors else platform.processor() or platform.machine(),
        "cores": psutil.cpu_count(logical=False),
        "threads": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [model for gpu in gpus for model in _values(gpu, "Model")],
    }


def this_process() -> Process:
    """Identify this process, so that a reader can tell whether it still lives."""
    process = psutil.Process()
    return Process(host=socket.gethostname(), id=process.pid, started=process.create_time())


def _values(path: Path, key: str) -> list[str]:
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [line.partition(":")[2].strip() for line in lines if line.startswith(key)]


def constants() -> Json:
    """List the numeric constants of the learning code that is loaded, by module and name."""
    return {
        f"{module.removeprefix('trainers.')}.{name}": value
        for module, loaded in sorted(sys.modules.copy().items())
        if module.startswith(_LEARNING)
        for name, value in list(vars(loaded).items())
        if name.isupper() and _is_numeric(value)
    }


def qualified_name(function: object) -> str:
    """Name a function, or the class of another callable, as `module:Name`."""
    named = getattr(function, "func", function)  # of a partial
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def plugins(settings: RunSettings) -> dict[str, str]:
    """Map each plug-in that the settings name to its package and version, or its module."""
    named: list[tuple[type[Plugin], str]] = []
    for own in filter(None, [settings.default_settings, *settings.behaviors.values()]):
        named += [(TrainerPlugin, own.trainer_type)]
        named += [(EncoderPlugin, own.network_settings.vis_encode_type)]
        named += [(RewardSignalPlugin, name) for name in own.signals]
    named += [(StatsWriterPlugin, name) for name, _ in settings.stats_writers]
    return {
        f"{kind.kind} {name}": _origin(kind, name)
        for kind, name in named
        if name not in kind.built_ins()
    }


def _origin(kind: type[Plugin], name: str) -> str:
    packages = (each.dist for each in metadata.entry_points(group=kind.group, name=name))
    return next((f"{p.name} {p.version}" for p in packages if p), name.partition(":")[0])


def _is_numeric(value: object) -> bool:
    return all(isinstance(x, int | float) for x in (value if isinstance(value, tuple) else [value]))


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
