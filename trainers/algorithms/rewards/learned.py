"""What the reward models share: networks of their own that learn beside the policy."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import Transitions
from trainers.algorithms.evaluator import BLOCK_INPUTS, BLOCK_STEPS
from trainers.algorithms.optimize import Nest, Objective, SupervisedOptimizer
from trainers.algorithms.ppo.optimizer import STACK_BYTES
from trainers.errors import SettingsError
from trainers.networks.body import Body, sensor_name
from trainers.networks.layers import AnyBatch, LayerBuilder, Tensor
from trainers.networks.normalizer import Normalizer
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.behavior import CuriositySettings
from trainers.specs import Array, ObservationSpec

logger = logging.getLogger(__name__)

LARGEST_STACK = 32  # minibatches: enough to hide the cost of a call, and cheap to pad


def observed(transitions: Transitions, rows: Array) -> list[Array]:
    """Gather these rows of each sensor's table."""
    return [table.take(rows, axis=0) for table in transitions.observations]


class LearnedReward(ABC):
    """A `RewardModel` made of layers, a reward and a loss.

    `reward` and `loss` pass raw observations through `normalizer`. Every variable in `layers` is
    saved, and the trainable ones learn.
    """

    name: ClassVar[str]  # its key in `reward_signals`
    tags: Sequence[str]  # of the figures that `loss` gives

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        self.context, self.network = context, network
        self.settings: CuriositySettings = getattr(context.settings.reward_signals, self.name)
        shape, sensors = self.settings.network_settings, context.spec.observations
        if shape.memory:
            logger.warning("%s: the %s signal has no use for memory.", context.behavior, self.name)
        self.layers = LayerBuilder(context.rng, f"{self.name}/")
        self.normalizer = Normalizer(LayerBuilder(context.rng), sensors, shape.normalize)
        self.build()

        # The context speaks for the policy's image encoder, which need not be of this kind.
        has_images = any(sensor.kind == "image" for sensor in sensors)
        convolves = has_images and shape.vis_encode_type != "fully_connected"
        self._fitting = SupervisedOptimizer(
            self.name,
            {name: each for name, each in self.layers.variables.items() if each.trainable},
            Objective(self.loss, self.tags, self.settings.learning_rate),
            context.use_xla and not convolves,
        )
        self._reward = AnyBatch(self.reward)
        self._inputs = sum(math.prod(sensor.shape) for sensor in sensors)

    @abstractmethod
    def build(self) -> None:
        """Add the networks to `layers`."""

    @abstractmethod
    def gather(self, transitions: Transitions, numbers: Array) -> Nest:
        """Give what `reward` needs of the transitions with these numbers, [N] or [K, B]."""

    @abstractmethod
    def reward(self, steps: Nest) -> Tensor:
        """Map N gathered steps to rewards [N]."""

    @abstractmethod
    def loss(self, minibatch: Nest) -> tuple[Tensor, Sequence[Tensor]]:
        """Map one of the `minibatches` to the loss, and a figure for each of `tags`."""

    def minibatches(self, transitions: Transitions, batches: Array) -> Nest:
        """Stack what `loss` needs for each row of `batches` [K, B], in arrays [K, ...]."""
        return self.gather(transitions, batches)

    def encoder(self, name: str, *extra: ObservationSpec) -> Body:
        """Add a body for the sensors and any `extra` inputs. It takes None for its memory."""
        shape = self.settings.network_settings.model_copy(update={"memory": None})
        try:
            return Body(self.layers.within(name), (*self.context.spec.observations, *extra), shape)
        except SettingsError as error:
            raise SettingsError(f"in reward_signals.{self.name}, {error}") from error

    def adapt(self, transitions: Transitions, numbers: Array) -> None:
        """Show the normalizer what these transitions saw, and what followed."""
        if self.normalizer.moments:
            self.normalizer.update(self._vectors(transitions, numbers))

    def rewards(self, transitions: Transitions) -> Array:
        """Give each transition's reward [N], before `strength`."""
        numbers = np.arange(len(transitions.rows))
        if self.normalizer.is_blank or self._constant_changed(transitions, numbers):
            self.adapt(transitions, numbers)
        size = max(min(BLOCK_STEPS, BLOCK_INPUTS // self._inputs), 1)
        blocks = (numbers[start : start + size] for start in numbers[::size])
        return np.concatenate([self._reward(self.gather(transitions, each)) for each in blocks])

    def learn(self, transitions: Transitions, batches: Array) -> dict[str, float]:
        """Take a step on each row of transition numbers [K, B]. Return means by tag."""
        self.adapt(transitions, batches)
        room = STACK_BYTES // (4 * self._inputs * batches.shape[1])
        capacity = max(min(room, LARGEST_STACK), 1)
        return self._fitting(partial(self.minibatches, transitions), batches, capacity)

    def state_dict(self) -> dict[str, Array]:
        """Copy out the variables, the normalizer's moments and the optimizer's state."""
        moments = {self._moments_name(i): m for i, m in self.normalizer.moments.items()}
        values = {name: np.asarray(each.numpy()) for name, each in self.layers.variables.items()}
        return values | moments | self._fitting.adam.state_dict()

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `state_dict` returned."""
        for name, variable in self.layers.variables.items():
            variable.assign(arrays[name])
        moments = {i: arrays[self._moments_name(i)] for i in self.normalizer.moments}
        self.normalizer.set_moments(moments)
        self._fitting.adam.load_state_dict(arrays)

    def _vectors(self, transitions: Transitions, numbers: Array) -> dict[int, Array]:
        rows = np.union1d(transitions.rows[numbers], transitions.next_rows[numbers])
        return {i: transitions.observations[i][rows] for i in self.normalizer.moments}

    def _constant_changed(self, transitions: Transitions, numbers: Array) -> bool:
        """Tell whether an input changes that was constant so far, which the normalizer hides."""
        moments = self.normalizer.moments
        if all(variance.all() for _, _, variance in moments.values()):
            return False
        seen = self._vectors(transitions, numbers)
        return any(
            ((seen[i] != mean) & (variance == 0)).any()
            for i, (_, mean, variance) in moments.items()
        )

    def _moments_name(self, index: int) -> str:
        return f"{self.name}/normalizer/{sensor_name(index)}/moments"
