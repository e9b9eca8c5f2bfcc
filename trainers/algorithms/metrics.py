"""The report of an update, for the summaries and for users' callbacks."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

FRAMES = 8  # of each camera
_NONE = np.zeros(0, np.float32)


class UpdateMetrics(NamedTuple):
    """What an update measured. A trainer leaves out the arrays that it does not have."""

    scalars: Mapping[str, float]
    gradients: Mapping[str, Array] = {}
    advantages: Array = _NONE
    values: Array = _NONE
    returns: Array = _NONE


def report_update(
    context: TrainerContext,
    network: PolicyNetwork,
    batch: RolloutBatch,
    step: int,
    metrics: UpdateMetrics,
) -> Updated:
    """Add the weights, the actions and a few camera frames to an update's metrics."""
    scalars = dict(metrics.scalars)
    if metrics.gradients:
        scalars["Policy/Gradient Norm"] = math.hypot(
            *map(np.linalg.norm, metrics.gradients.values())
        )
    sample = batch.observed(np.linspace(0, len(batch.rewards) - 1, FRAMES, dtype=int))
    sensors = enumerate(context.spec.observations)
    return Updated(
        context.behavior,
        step,
        scalars,
        weights=network.read_weights(),
        gradients=metrics.gradients,
        continuous_actions=batch.continuous,
        discrete_actions=batch.discrete,
        advantages=metrics.advantages,
        values=metrics.values,
        returns=metrics.returns,
        images={s.name or f"sensor_{i}": sample[i] for i, s in sensors if s.kind == "image"},
    )


def report_scalars(
    context: TrainerContext,
    network: PolicyNetwork,
    trajectories: Sequence[Trajectory],
    step: int,
    scalars: Mapping[str, float],
) -> Updated:
    """Report an update that has no batch of its own, and measured only scalars."""
    batch = RolloutBatch(trajectories, 1)
    return report_update(context, network, batch, step, UpdateMetrics(scalars))
