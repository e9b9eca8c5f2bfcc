"""Proximal policy optimization (PPO)."""

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ppo.auto import AutoPPOTrainer
from trainers.algorithms.ppo.trainer import PPOTrainer
from trainers.networks.actor_critic import ActorCritic, OnPolicyNetwork


def build_ppo(context: TrainerContext, network: OnPolicyNetwork | None = None) -> PPOTrainer:
    """Build the trainer that the hyperparameters mean, by default with an actor and a critic."""
    settings, ppo = context.settings, context.settings.ppo
    network = network or ActorCritic(
        context.spec,
        settings.network_settings,
        ppo.shared_critic,
        context.rng,
        list(settings.signals),
        layer_norm=ppo.auto,
    )
    return (AutoPPOTrainer if ppo.auto else PPOTrainer)(context, network)
