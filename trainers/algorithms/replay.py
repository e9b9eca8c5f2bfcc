"""Running the current networks over collected experience, with no gradients."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.experience import Experience
from trainers.arrays import Array
from trainers.networks.actor_critic import ActorCritic
from trainers.networks.layers import Tensor

BLOCK_STEPS = 2048  # per call: enough to hide its cost, few enough to keep activations small
BLOCK_INPUTS = 2**21
OPEN_EPISODES = 2**14  # an episode can vanish between two pieces, so the oldest are forgotten


class Appraisal(NamedTuple):
    """The critic's view of some experience."""

    values: Array  # [N]
    next_values: Array  # [N], 0 after a real ending
    memory: Array  # [S, M], the critic's before each sequence


class Replay:
    """Computes values and log-probabilities in large batches, once per update.

    The critic takes no part in acting, so its memory is kept here, by episode.
    """

    def __init__(self, network: ActorCritic, length: int) -> None:
        self._network = network
        self._carried: OrderedDict[int, Array] = OrderedDict()
        spec = network.spec
        inputs = sum(int(np.prod(sensor.shape)) for sensor in spec.observations)
        self._block = max(min(BLOCK_STEPS, BLOCK_INPUTS // inputs) // length, 1)
        sensors = [tf.TensorSpec((None, *s.shape), s.dtype) for s in spec.observations]
        memory = tf.TensorSpec((None, network.memory_size))
        actions = [
            tf.TensorSpec((None, sum(spec.actions.branches))),
            tf.TensorSpec((None, spec.actions.continuous)),
            tf.TensorSpec((None, len(spec.actions.branches)), tf.int32),
        ]

        def log_probs(seen: Sequence[Tensor], memory: Tensor, taken: Sequence[Tensor]) -> Tensor:
            masks, continuous, discrete = taken
            return network.policy(seen, masks, memory, length)[0].log_probs(continuous, discrete)

        def compiled_values(steps: int) -> Tensor:
            return tf.function(
                lambda seen, memory: network.values(seen, memory, steps),
                input_signature=[sensors, memory],
                autograph=False,
            )

        self._values = compiled_values(length)
        self._final_values = compiled_values(1) if length > 1 else self._values
        self._log_probs = tf.function(log_probs, [sensors, memory, actions], autograph=False)

    def log_probs(self, experience: Experience) -> Array:
        """Give the current policy's log-probabilities [N, components] of the actions taken."""
        found = np.empty_like(experience.log_probs)
        for block in self._blocks(np.arange(len(experience.steps))):
            steps, real = experience.steps[block].ravel(), experience.real[block].ravel()
            taken = [
                a[steps] for a in (experience.masks, experience.continuous, experience.discrete)
            ]
            result = self._log_probs(experience.observed(steps), experience.memory[block], taken)
            found[steps[real]] = result.numpy()[real]
        return found

    def appraise(self, experience: Experience) -> Appraisal:
        """Value every step and what followed it."""
        values = np.empty(len(experience.rewards), np.float32)
        before, after = np.zeros_like(experience.memory), np.zeros_like(experience.memory)
        previous, depth = self._link(experience, before)
        length = experience.steps.shape[1]
        # A sequence needs the memory that its predecessor ends with, so they run in waves.
        for wave in range(depth.max() + 1):
            for block in self._blocks(np.flatnonzero(depth == wave)):
                if wave:
                    before[block] = after[previous[block]]
                steps, real = experience.steps[block].ravel(), experience.real[block]
                found, memory = self._values(experience.observed(steps), before[block])
                values[steps[real.ravel()]] = found.numpy()[real.ravel()]
                after[block] = memory.numpy()[np.arange(len(block)) * length + real.sum(1) - 1]

        closing = after[np.flatnonzero(np.diff(experience.owners, append=-1))]  # [P, M]
        next_values = np.append(values[1:], np.float32(0))
        next_values[experience.last_steps] = 0
        for block in self._blocks(np.flatnonzero(experience.endings != "terminal")):
            steps = experience.last_steps[block]
            finals = [seen[experience.rows[steps] + 1] for seen in experience.observations]
            next_values[steps] = self._final_values(finals, closing[block])[0].numpy()
        self._carry(experience, closing)
        return Appraisal(values, next_values, before)

    def _link(self, experience: Experience, before: Array) -> tuple[Array, Array]:
        """Find each sequence's predecessor and depth. The first of a chain gets carried memory."""
        previous, depth = np.zeros((2, len(before)), np.intp)
        if self._network.memory_size:
            latest: dict[int, int] = {}
            for sequence, owner in enumerate(experience.owners.tolist()):
                episode = experience.episodes[owner]
                if episode in latest:
                    previous[sequence] = latest[episode]
                    depth[sequence] = depth[latest[episode]] + 1
                elif episode in self._carried:
                    before[sequence] = self._carried.pop(episode)
                latest[episode] = sequence
        return previous, depth

    def _carry(self, experience: Experience, closing: Array) -> None:
        if not self._network.memory_size:
            return
        latest = {episode: index for index, episode in enumerate(experience.episodes)}
        for episode, index in latest.items():
            if experience.endings[index] == "horizon" and np.isfinite(closing[index]).all():
                self._carried[episode] = closing[index].copy()
        while len(self._carried) > OPEN_EPISODES:
            self._carried.popitem(last=False)

    def _blocks(self, indices: Array) -> Iterator[Array]:
        return (indices[at : at + self._block] for at in range(0, len(indices), self._block))
