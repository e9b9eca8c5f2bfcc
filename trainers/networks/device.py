"""Choosing where a behavior's updates run."""

import logging
import os
import re
import subprocess
import sys

from trainers.errors import SettingsError
from trainers.settings.network import WIDE, NetworkSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

CPU = "/CPU:0"
XLA = True  # false leaves updates uncompiled, which suits tests that take only a few


def gpu_index(requested: str) -> int | None:
    """Read a PyTorch device name as the number of a GPU, or None for the CPU."""
    if not (named := re.fullmatch(r"(cpu|cuda|gpu|mps|xpu)(?::(\d+))?", requested.lower())):
        raise SettingsError(f"The device {requested!r} is unknown. Use cpu, cuda or cuda:N.")
    return None if named[1] == "cpu" else int(named[2] or 0)


def choose_device(
    requested: str | None, gpus: int, spec: BehaviorSpec, network: NetworkSettings
) -> str:
    """Name TensorFlow's device. With no request, use a GPU for heavy networks."""
    if requested is None:
        heavy = max(network.widths) >= WIDE or any(s.kind != "vector" for s in spec.observations)
        return "/GPU:0" if gpus and heavy else CPU
    if (index := gpu_index(requested)) is None:
        return CPU
    if index >= gpus:
        logger.warning("TensorFlow finds no GPU for %r, so updates run on the CPU.", requested)
        return CPU
    return f"/GPU:{index}"


def name_unseen_gpu() -> None:
    """Say how to use an NVIDIA GPU, if there is one. Call it when TensorFlow finds none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the user has hidden it
        return
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return
    if gpu := re.search(r"GPU \d+: (.+) \(UUID", listed.stdout.decode(errors="replace")):
        logger.warning(
            "TensorFlow does not see this machine's %s, so updates run on the CPU. To use it for "
            'cameras and large networks, install the gpu extra%s: pip install ".[gpu]"',
            *(gpu[1], " in WSL2" * (sys.platform == "win32")),
        )


def uses_xla(device: str, spec: BehaviorSpec, network: NetworkSettings) -> bool:
    """Return whether to compile updates. On a CPU, XLA's convolutions are several times slower."""
    return XLA and not (network.convolves(spec) and device == CPU)
