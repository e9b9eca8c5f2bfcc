"""Making the trainer that a behavior's settings ask for, on the device that suits it."""

import contextlib
import os
from pkgutil import resolve_name

import tensorflow as tf

from trainers.algorithms.ledger import Ledger
from trainers.algorithms.trainer import Brief, Trainer
from trainers.networks.device import CPU, WIDE, choose_device

TRAINERS = {
    "ppo": "trainers.algorithms.ppo:PPOTrainer",
    "poca": "trainers.algorithms.poca:POCATrainer",
    "sac": "trainers.algorithms.sac.trainer:SACTrainer",
    "ensemble": "trainers.algorithms.ensemble.trainer:EnsembleTrainer",
}
CLONING = "trainers.algorithms.imitation.cloning:WithCloning"
NO_REWARDS = "trainers.algorithms.imitation.cloning:Unrewarded"


def open_ledger(brief: Brief, requested_device: str | None = None) -> Ledger:
    """Build a trainer and its ledger."""
    settings, network = brief.settings, brief.settings.network_settings
    if settings.threaded and max(network.widths) < WIDE:
        _leave_a_core_to_the_game()
    gpus = len(tf.config.list_physical_devices("GPU"))
    device = choose_device(requested_device, gpus, brief.spec, network)
    has_images = any(sensor.kind == "image" for sensor in brief.spec.observations)
    # On a CPU, XLA's convolutions are several times slower than TensorFlow's.
    convolves = has_images and network.vis_encode_type != "fully_connected"
    brief = brief._replace(use_xla=not (convolves and device == CPU))
    rewarded = settings.signals and settings.trainer_type in TRAINERS
    kind = resolve_name(TRAINERS[settings.trainer_type] if rewarded else NO_REWARDS)
    with tf.device(device):
        trainer: Trainer = kind(brief)
        if settings.behavioral_cloning:
            trainer = resolve_name(CLONING)(brief, trainer)
    return Ledger(brief.behavior, trainer, device)


def _leave_a_core_to_the_game() -> None:
    """Keep small updates from crowding out the game. Only a process's first brain can choose."""
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(max((os.cpu_count() or 1) - 1, 1))
