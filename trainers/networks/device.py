"""Choosing where a brain's updates run."""

import logging
import re

import tensorflow as tf

from trainers.errors import SettingsError
from trainers.settings.behavior import NetworkSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

CPU = "/CPU:0"
WIDE = 512  # narrower dense layers finish on a CPU before a GPU has been handed the work


def choose_device(requested: str | None, spec: BehaviorSpec, network: NetworkSettings) -> str:
    """Map a PyTorch device name to TensorFlow's. With none, use a GPU for heavy networks."""
    gpus = len(tf.config.list_physical_devices("GPU"))
    if requested is None:
        heavy = max(network.widths) >= WIDE or any(s.kind != "vector" for s in spec.observations)
        return "/GPU:0" if gpus and heavy else CPU
    if not (named := re.fullmatch(r"(cpu|cuda|gpu|mps|xpu)(?::(\d+))?", requested.lower())):
        raise SettingsError(f"The device {requested!r} is unknown. Use cpu, cuda or cuda:N.")
    index = int(named[2] or 0)
    if named[1] == "cpu":
        return CPU
    if index >= gpus:
        logger.warning("TensorFlow finds no GPU for %r, so updates run on the CPU.", requested)
        return CPU
    return f"/GPU:{index}"
