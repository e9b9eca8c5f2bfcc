"""The base class of the intrinsic rewards, whose networks are trained beside the policy."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import Transitions
from trainers.algorithms.evaluator import block_steps
from trainers.algorithms.optimize import (
    SUPERVISED_CAPACITY,
    Nest,
    Objective,
    SupervisedOptimizer,
    stack_capacity,
)
from trainers.errors import SettingsError
from trainers.networks.body import Body
from trainers.networks.layers import AnyBatch, LayerBuilder, Tensor
from trainers.networks.normalizer import Normalizer
from trainers.networks.policy_network import PolicyNetwork
from trainers.networks.transfer import moments_name
from trainers.settings.behavior import CuriositySettings
from trainers.specs import Array, ObservationSpec

logger = logging.getLogger(__name__)


def observed(transitions: Transitions, rows: Array) -> list[Array]:
    """Gather these rows of each sensor's table."""
    return [table.take(rows, axis=0) for table in transitions.observations]


class LearnedReward(ABC):
    """A `RewardProvider` made of layers, a reward and a loss.

    `reward` and `loss` pass raw observations through `normalizer`. Every variable in `layers` is
    saved, and the trainable ones learn.
    """

    name: ClassVar[str]  # its key in `reward_signals`
    tags: Sequence[str]  # TensorBoard's, for the metrics that `loss` returns

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        self.context, self.network = context, network
        self.settings: CuriositySettings = getattr(context.settings.reward_signals, self.name)
        network_settings, sensors = self.settings.network_settings, context.spec.observations
        if network_settings.memory:
            logger.warning(
                "%s: the %s reward signal ignores network_settings.memory.",
                context.behavior,
                self.name,
            )
        self.layers = LayerBuilder(context.rng, f"{self.name}/")
        self.normalizer = Normalizer(LayerBuilder(context.rng), sensors, network_settings.normalize)
        self.build()

        # `use_xla` is for the policy's image encoder, which need not be of this kind.
        self._optimizer = SupervisedOptimizer(
            self.name,
            {name: each for name, each in self.layers.variables.items() if each.trainable},
            Objective(self.loss, self.tags, self.settings.learning_rate),
            context.use_xla and not network_settings.convolves(context.spec),
        )
        self._reward = AnyBatch(self.reward)

    @abstractmethod
    def build(self) -> None:
        """Add the networks to `layers`."""

    @abstractmethod
    def gather(self, transitions: Transitions, indices: Array) -> Nest:
        """Return what `reward` needs of the transitions at these indices, [N] or [K, B]."""

    @abstractmethod
    def reward(self, steps: Nest) -> Tensor:
        """Map N gathered steps to rewards [N]."""

    @abstractmethod
    def loss(self, minibatch: Nest) -> tuple[Tensor, Sequence[Tensor]]:
        """Map one of the `minibatches` to the loss, and a metric for each of `tags`."""

    def minibatches(self, transitions: Transitions, batches: Array) -> Nest:
        """Stack what `loss` needs for each row of `batches` [K, B], in arrays [K, ...]."""
        return self.gather(transitions, batches)

    def encoder(self, name: str, *extra: ObservationSpec) -> Body:
        """Add a body for the sensors and any `extra` inputs. It takes None for its memory."""
        network_settings = self.settings.network_settings.model_copy(update={"memory": None})
        try:
            return Body(
                self.layers.within(name),
                (*self.context.spec.observations, *extra),
                network_settings,
            )
        except SettingsError as error:
            raise SettingsError(f"in reward_signals.{self.name}, {error}") from error

    def update_normalizer(self, transitions: Transitions, indices: Array) -> None:
        """Update the normalizer with these transitions' observations and next observations."""
        if self.normalizer.moments:
            self.normalizer.update(_observed(transitions, indices, self.normalizer.moments))

    def rewards(self, transitions: Transitions) -> Array:
        """Return each transition's reward [N], before `strength`."""
        indices = np.arange(len(transitions.rows))
        if self.normalizer.is_blank or self._constant_changed(transitions, indices):
            self.update_normalizer(transitions, indices)
        size = block_steps(self.context.spec)
        blocks = (indices[start : start + size] for start in indices[::size])
        return np.concatenate([self._reward(self.gather(transitions, each)) for each in blocks])

    def learn(self, transitions: Transitions, batches: Array) -> dict[str, float]:
        """Take a step on each row of transition indices [K, B]. Return means by tag."""
        self.update_normalizer(transitions, batches)
        capacity = stack_capacity(self.context.spec, batches.shape[1], SUPERVISED_CAPACITY)
        return self._optimizer(partial(self.minibatches, transitions), batches, capacity)

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of the variables, the normalizer's moments and the optimizer's state."""
        moments = {self._moments_name(i): m for i, m in self.normalizer.moments.items()}
        values = {name: np.asarray(each.numpy()) for name, each in self.layers.variables.items()}
        return values | moments | self._optimizer.adam.state_dict()

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        for name, variable in self.layers.variables.items():
            variable.assign(arrays[name])
        moments = {i: arrays[self._moments_name(i)] for i in self.normalizer.moments}
        self.normalizer.set_moments(moments)
        self._optimizer.adam.load_state_dict(arrays)

    def _constant_changed(self, transitions: Transitions, indices: Array) -> bool:
        """Return whether an input changes that was constant so far, which the normalizer hides."""
        moments = {i: each for i, each in self.normalizer.moments.items() if not each[2].all()}
        vectors = _observed(transitions, indices, moments)
        return any(
            ((vectors[i] != mean) & (variance == 0)).any()
            for i, (_, mean, variance) in moments.items()
        )

    def _moments_name(self, index: int) -> str:
        return f"{self.name}/{moments_name(index)}"


def _observed(steps: Transitions, indices: Array, sensors: Iterable[int]) -> dict[int, Array]:
    """Return what these sensors saw before and after the transitions at these indices."""
    rows = np.union1d(steps.rows[indices], steps.next_rows[indices])
    return {i: steps.observations[i][rows] for i in sensors}
