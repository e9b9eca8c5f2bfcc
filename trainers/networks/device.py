"""Choosing where a behavior's updates run."""

import logging
import re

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


def uses_xla(device: str, spec: BehaviorSpec, network: NetworkSettings) -> bool:
    """Return whether to compile updates. On a CPU, XLA's convolutions are several times slower."""
    return XLA and not (network.convolves(spec) and device == CPU)
