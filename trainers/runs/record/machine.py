"""The software and hardware under a run."""

import contextlib
import platform
import socket
from importlib import metadata
from pathlib import Path

import psutil

from trainers.runs.checkpoints import Json
from trainers.runs.record.run_json import Process

_PACKAGES = (
    *("brainyard", "tensorflow", "keras", "numpy", "onnx", "onnxruntime", "tf2onnx"),
    *("mlagents-envs", "grpcio", "protobuf", "gymnasium", "pettingzoo"),
)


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
