"""The networks of SAC under `auto`: a squashed policy and two distributional critics.

N counts steps, S reward signals and C discrete choices. A critic gives the logits of a
distribution over `ATOMS`, for returns that have been scaled to fit within them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import polyak_update
from trainers.algorithms.sac.critics import Trunk
from trainers.networks.actions import split_branches
from trainers.networks.body import rms_norm
from trainers.networks.layers import LayerBuilder, MultiInputDense, Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec

ATOMS = np.linspace(-5, 5, 51, dtype=np.float32)


def mean_return(logits: Tensor) -> Tensor:
    """Reduce logits [..., atoms] to their distribution's mean."""
    return tf.reduce_sum(tf.nn.softmax(logits) * ATOMS, -1)


def project(probabilities: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
    """Return the distribution of reward + discount * return (Bellemare et al., 2017).

    Each moved atom is shared between its two neighbors. Rewards and discounts are [N, S].
    """
    moved = tf.clip_by_value(rewards[..., None] + discounts[..., None] * ATOMS, *ATOMS[[0, -1]])
    shares = tf.nn.relu(1 - tf.abs(moved[..., None] - ATOMS) / (ATOMS[1] - ATOMS[0]))
    return tf.reduce_sum(probabilities[..., None] * shares, -2)


def logits_for_actions(outputs: Tensor, chosen: Tensor) -> Tensor:
    """Reduce a critic's outputs to logits [N, S, atoms], given one-hot choices [N, C]."""
    if outputs.shape[2] == 1:
        return outputs[:, :, 0]
    return outputs[:, :, 0] + tf.reduce_sum(outputs[:, :, 1:] * chosen[:, None, :, None], 2)


def choice_values(outputs: Tensor, chosen: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return each choice's value [N, S, C], with the other branches' choices as in `chosen`."""
    joint, values = logits_for_actions(outputs, chosen), []
    by_branch = tf.split(outputs[:, :, 1:], list(sizes), 2)
    for terms, own in zip(by_branch, split_branches(chosen, sizes), strict=True):
        others = joint - tf.reduce_sum(terms * own[:, None, :, None], 2)
        values.append(mean_return(others[:, :, None] + terms))
    return tf.concat(values, 2)


class DistributionalCritic:
    """A Q-function with one normalized residual block, after SimBa (Lee et al., 2025).

    The logits of a discrete action are a common term plus a term for each branch's choice, so one
    pass values every choice.
    """

    def __init__(
        self, layers: LayerBuilder, trunk: Trunk, actions: ActionSpec, signals: Sequence[str]
    ) -> None:
        width = trunk.widths[-1]
        sizes = trunk.sizes | ({"actions": actions.continuous} if actions.continuous else {})
        self._embedding = MultiInputDense(layers.within("embedding"), sizes, width)
        # Without a shift, normalizing would hide how large the inputs are.
        self._shift = layers.random("shift", (width,), 1.0)
        self._inner = layers.dense("inner", width, width, gain=2**0.5)
        self._outer = layers.dense("outer", width, width)
        self._terms = 1 + sum(actions.branches)
        self._heads = [
            layers.dense(f"values/{name}", width, self._terms * len(ATOMS), gain=0.1)
            for name in signals
        ]

    def __call__(self, features: Mapping[str, Tensor], continuous: Tensor) -> Tensor:
        """Map a trunk's features and actions [N, continuous] to [N, S, 1 + C, atoms]."""
        hidden = self._embedding({**features, "actions": continuous}) + self._shift
        hidden += self._outer(tf.nn.relu(self._inner(rms_norm(hidden))))
        hidden = rms_norm(hidden)
        logits = tf.stack([head(hidden) for head in self._heads], 1)
        return tf.reshape(logits, [-1, len(self._heads), self._terms, len(ATOMS)])


class TwinCritics:
    """Two critics on one trunk."""

    def __init__(
        self,
        layers: LayerBuilder,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        signals: Sequence[str],
    ) -> None:
        self.trunk = Trunk(layers.within("trunk"), spec.observations, settings)
        self._critics = [
            DistributionalCritic(layers.within(name), self.trunk, spec.actions, signals)
            for name in ("q1", "q2")
        ]

    def __call__(self, features: Mapping[str, Tensor], continuous: Tensor) -> list[Tensor]:
        """Return each critic's outputs."""
        return [critic(features, continuous) for critic in self._critics]


class DistributionalActorCritic(PolicyNetwork):
    """A squashed policy, twin critics and their targets."""

    CRITICS = ("critics",)  # the scopes of their variables

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        signals: Sequence[str],
    ) -> None:
        super().__init__(spec, settings, rng, squashed=True)
        self.critics, self.targets = (
            TwinCritics(self.layers.within(name), spec, settings, signals)
            for name in ("critics", "target_critics")
        )
        self.update_target(1.0)

    def update_target(self, tau: float) -> None:
        """Move the targets towards the critics."""
        polyak_update(self, tau, "critics")
