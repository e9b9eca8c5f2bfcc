"""Building the trainer that a behavior's settings name, on the device that suits it."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from trainers.algorithms.base import Stateful, Trainer, TrainerContext
from trainers.algorithms.imitation.warm_start import WithWarmStart
from trainers.algorithms.metrics import report_scalars
from trainers.algorithms.state import TrainerState
from trainers.events import Updated
from trainers.networks.device import choose_device, uses_xla
from trainers.networks.policy_network import PolicyNetwork
from trainers.networks.xla_cache import load_entries
from trainers.plugins import TrainerPlugin, resolve
from trainers.policies.teacher import ImportedModel
from trainers.rollout.trajectory import Trajectory
from trainers.settings.built_in import CLONING_ONLY
from trainers.settings.network import WIDE

WITH_CLONING = "trainers.algorithms.imitation.cloning:WithCloning"


class _PluginTrainer:
    """Fills in the members that a user's trainer leaves out, and names it when it fails."""

    def __init__(self, context: TrainerContext, trainer: Any) -> None:
        self._context, self._trainer = context, trainer
        self._name = context.settings.trainer_type
        declared = context.settings.trainer
        with TrainerPlugin.wrap_errors(self._name, "cannot be built"):
            self.network: PolicyNetwork = trainer.network
            self.update_interval = int(trainer.update_interval)
            self.parts: Sequence[Stateful] = list(getattr(trainer, "parts", ()))
            self.stores: Sequence[Stateful] = list(getattr(trainer, "stores", ()))
            self.normalizes_first = getattr(trainer, "normalizes_first", not declared.on_policy)
            names: set[str] = set()
            for part in (self.network, *self.parts, *self.stores):
                part.load_state_dict(arrays := part.state_dict())  # fail now, not at a checkpoint
                if shared := names & arrays.keys():
                    raise ValueError(f"two of its parts save an array named {min(shared)!r}")
                names |= arrays.keys()
            if self.network.squashed != declared.squashes_actions:
                raise ValueError("squashes_actions differs from its network's squashed")

    def compile(self) -> None:
        with TrainerPlugin.wrap_errors(self._name):
            if hasattr(self._trainer, "compile"):
                self._trainer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        with TrainerPlugin.wrap_errors(self._name):
            result = self._trainer.update(trajectories, step)
            self.update_interval = int(self._trainer.update_interval)
            if isinstance(result, Updated):
                return result
            scalars = {tag: float(value) for tag, value in (result or {}).items()}
        return report_scalars(self._context, self.network, trajectories, step, scalars)


def build_trainer(
    context: TrainerContext,
    requested_device: str | None = None,
    imported: ImportedModel | None = None,
) -> TrainerState:
    """Build the trainer that the settings name, on the device that suits it."""
    settings, network = context.settings, context.settings.network_settings
    if settings.threaded and max(network.widths) < WIDE:
        _limit_cpu_threads()
    load_entries()
    device = choose_device(requested_device, count_gpus(), context.spec, network)
    context = context._replace(use_xla=uses_xla(device, context.spec, network))
    name = settings.trainer_type
    with tf.device(device):
        if not settings.signals:
            trainer: Trainer = resolve(CLONING_ONLY)(context)
        else:
            trainer = TrainerPlugin.build(name, context)
            if name not in TrainerPlugin.built_ins():
                trainer = _PluginTrainer(context, trainer)
        if settings.behavioral_cloning:
            trainer = resolve(WITH_CLONING)(context, trainer)
        if imported:
            trainer = WithWarmStart(context, trainer, imported)
    return TrainerState(context.behavior, trainer, device)


def count_gpus() -> int:
    """Count the GPUs that TensorFlow can use."""
    return len(tf.config.list_physical_devices("GPU"))


def _limit_cpu_threads() -> None:
    """Keep small updates from crowding out the game. Only a process's first behavior can choose."""
    if os.environ.get("TF_NUM_INTRAOP_THREADS", "0") != "0":  # as a sweep sets it for each trial
        return
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(max(cores - 1, 1))
