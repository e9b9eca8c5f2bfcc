"""Soft actor-critic (SAC; Haarnoja et al., 2018): networks, losses and replay buffer."""

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.sac.auto import AutoSACTrainer
from trainers.algorithms.sac.classic import SACTrainer
from trainers.algorithms.sac.trainer import ReplayTrainer


def build_sac(context: TrainerContext) -> ReplayTrainer:
    """Build the trainer that the hyperparameters mean."""
    return (AutoSACTrainer if context.settings.auto else SACTrainer)(context)
