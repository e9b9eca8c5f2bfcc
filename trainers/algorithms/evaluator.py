"""Running the current networks over a rollout batch, with no gradients."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from trainers.algorithms.batch import OpenEpisodes, RolloutBatch
from trainers.networks.actor_critic import OnPolicyNetwork, Sequences
from trainers.networks.layers import AnyBatch, Tensor
from trainers.specs import Array, BehaviorSpec

BLOCK_STEPS = 2048  # per call: enough to hide its cost, few enough to keep activations small
BLOCK_INPUTS = 2**21


def block_steps(spec: BehaviorSpec) -> int:
    """Return how many steps to evaluate in one call."""
    inputs = sum(int(np.prod(sensor.shape)) for sensor in spec.observations)
    return max(min(BLOCK_STEPS, BLOCK_INPUTS // inputs), 1)


class ValueEstimates(NamedTuple):
    """The critic's estimates for a rollout batch."""

    estimates: Array  # [N, 1 or 2, S signals]: the values, then any baselines
    next_values: Array  # [N, S], 0 after a terminal step
    memory: Array  # [sequences, M], the critic's before each sequence


class RolloutEvaluator:
    """Computes values and log-probabilities in large batches, once per update.

    The critic takes no part in acting, so its memory is kept here, by episode.
    """

    def __init__(self, network: OnPolicyNetwork, length: int) -> None:
        self._network, self._length = network, length
        self._carried = OpenEpisodes[Array]()
        self._block = max(block_steps(network.spec) // length, 1)

        def log_probs(seen: Sequence[Tensor], memory: Tensor, taken: Sequence[Tensor]) -> Tensor:
            masks, continuous, discrete = taken
            return network.policy(seen, masks, memory, length)[0].log_probs(continuous, discrete)

        def both(seen: Sequence[Tensor], taken: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
            masks, continuous, discrete = taken
            distribution, estimates = network(Sequences(seen, masks, None, None), length)
            return estimates, distribution.log_probs(continuous, discrete)

        self._log_probs, self._both = AnyBatch(log_probs), AnyBatch(both)
        self._estimates = AnyBatch(partial(network.estimates, length=length))
        self._final_estimates = AnyBatch(network.estimates) if length > 1 else self._estimates

    def log_probs(self, batch: RolloutBatch) -> Array:
        """Return the current policy's log-probabilities [N, components] of the actions taken."""
        found = np.empty_like(batch.log_probs)
        for block in self._blocks(np.arange(len(batch.steps))):
            steps, loss_mask = batch.steps[block].ravel(), batch.loss_mask[block].ravel()
            seen = batch.observed(steps)[: len(self._network.spec.observations)]
            taken = [a[steps] for a in (batch.masks, batch.continuous, batch.discrete)]
            found[steps[loss_mask]] = self._log_probs(seen, batch.memory[block], taken)[loss_mask]
        return found

    def evaluate_rollout(
        self, batch: RolloutBatch, ignore_done: Array, carry: int | None = None
    ) -> ValueEstimates:
        """Value every step and the next. `ignore_done` [S] signals outlive an episode.

        The next call goes on from the memory after the first `carry` trajectories, or after all.
        """
        before, after = np.zeros(
            (2, len(batch.steps), self._network.critic_memory_size), np.float32
        )
        previous, depth = self._link(batch, before)
        places, pieces = [], []
        # A sequence needs the memory that its predecessor ends with, so they run in waves.
        for wave in range(depth.max() + 1):
            for block in self._blocks(np.flatnonzero(depth == wave)):
                if wave:
                    before[block] = after[previous[block]]
                steps, loss_mask = batch.steps[block].ravel(), batch.loss_mask[block]
                found, memory = self._estimates(batch.observed(steps), before[block])
                places.append(steps[loss_mask.ravel()])
                pieces.append(found[loss_mask.ravel()])
                after[block] = memory[np.arange(len(block)) * self._length + loss_mask.sum(1) - 1]
        estimates = np.concatenate(pieces)[np.concatenate(places).argsort()]

        closing = after[np.flatnonzero(np.diff(batch.owners, append=-1))]  # [P, M]
        continues = batch.bootstraps(ignore_done)
        next_values = np.roll(estimates[:, 0], -1, axis=0)
        next_values[batch.last_steps] = 0
        for block in self._blocks(np.flatnonzero(continues.any(1))):
            steps = batch.last_steps[block]
            finals = [seen[batch.rows[steps] + 1] for seen in batch.observations]
            found, _ = self._final_estimates(finals, closing[block])
            next_values[steps] = found[:, 0] * continues[block]
        self._carry(batch, closing[:carry])
        return ValueEstimates(estimates, next_values, before)

    def evaluate_with_policy(
        self, batch: RolloutBatch, ignore_done: Array, carry: int | None = None
    ) -> tuple[ValueEstimates, Array]:
        """Return what `evaluate_rollout` and `log_probs` do, in one pass if there is no memory."""
        if self._network.memory_size:
            return self.evaluate_rollout(batch, ignore_done, carry), self.log_probs(batch)
        # A final observation has no action, so it borrows the one before.
        steps = np.arange(len(batch.rows)).repeat(1 + batch.last)
        taken = [each[steps] for each in (batch.masks, batch.continuous, batch.discrete)]
        blocks = (slice(at, at + self._block) for at in range(0, len(steps), self._block))
        found = [
            self._both([each[rows] for each in batch.observations], [each[rows] for each in taken])
            for rows in blocks
        ]
        estimates, log_probs = map(np.concatenate, zip(*found, strict=True))
        next_values = estimates[batch.rows + 1, 0]
        next_values[batch.last_steps] *= batch.bootstraps(ignore_done)
        critic = ValueEstimates(estimates[batch.rows], next_values, batch.memory)
        return critic, log_probs[batch.rows]

    def _link(self, batch: RolloutBatch, before: Array) -> tuple[Array, Array]:
        """Find each sequence's predecessor and depth. The first of a chain gets carried memory."""
        previous, depth = np.zeros((2, len(before)), np.intp)
        if self._network.memory_size:
            latest: dict[int, int] = {}
            for sequence, owner in enumerate(batch.owners.tolist()):
                episode = batch.episodes[owner]
                if episode in latest:
                    previous[sequence] = latest[episode]
                    depth[sequence] = depth[latest[episode]] + 1
                elif episode in self._carried:
                    before[sequence] = self._carried[episode]
                latest[episode] = sequence
        return previous, depth

    def _carry(self, batch: RolloutBatch, closing: Array) -> None:
        if not self._network.memory_size:
            return
        for episode, ending, memory in zip(batch.episodes, batch.endings, closing, strict=False):
            self._carried.pop(episode, None)
            if ending == "horizon" and np.isfinite(memory).all():
                self._carried[episode] = memory.copy()

    def _blocks(self, indices: Array) -> Iterator[Array]:
        return (indices[at : at + self._block] for at in range(0, len(indices), self._block))
