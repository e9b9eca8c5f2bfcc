"""The scale of returns, which SAC's `auto` divides rewards by."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from trainers.algorithms.batch import OpenEpisodes, RolloutBatch
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.specs import Array

STEP_DECAY = 0.999  # of a step's weight in the average return, with each later step
RECENT_RETURNS = 256  # how many are remembered, of the trajectories that had a reward
OUTDATED = 1000  # the largest return is forgotten once it is this many times every recent one


class ReturnScale:
    """Tracks the largest discounted return of each signal, and whether rewards ever varied.

    An episode that bootstraps is taken to go on like the average recent step. Going by its own
    steps would make a lucky episode of two steps worth fifty times its reward.
    """

    def __init__(self, signals: RewardProviders) -> None:
        self._signals = signals
        self._open = OpenEpisodes[tuple[Array, int]]()  # return and steps so far
        self.largest = np.zeros(len(signals.names))
        self._range = np.array([1e30, -1e30])  # of the rewards' sums
        self._earned, self._endings = np.zeros((2, len(signals.names)))  # sums over recent steps
        self._recent = deque[Array](maxlen=RECENT_RETURNS)  # the sizes of their returns

    @property
    def varied(self) -> bool:
        """Whether rewards have differed, counting 0 for what follows a terminal step."""
        return bool(self._range[0] < self._range[1])

    def update(self, batch: RolloutBatch, rewards: Array) -> None:
        """Take a batch's rewards [N, signals] into account."""
        totals, gammas = rewards.sum(1), self._signals.gammas
        if "terminal" in batch.endings:
            totals = np.append(totals, 0)
        self._range = np.array(
            [totals.min(initial=self._range[0]), totals.max(initial=self._range[1])]
        )
        average = self._average_return(batch, rewards)
        pieces = np.split(rewards, batch.last_steps[:-1] + 1)
        for episode, ending, piece in zip(batch.episodes, batch.endings, pieces, strict=True):
            total, steps = self._open.pop(episode, (0 * gammas, 0))
            ages = np.arange(len(piece))[::-1, None]
            total = gammas ** len(piece) * total + (gammas**ages * piece).sum(0)
            steps += len(piece)
            if ending == "horizon":
                self._open[episode] = total, steps
            else:
                goes_on = (self._signals.ignore_done | (ending == "interrupted")) & (gammas < 1)
                total = total + goes_on * gammas**steps * average
            size = np.maximum(np.abs(total), np.abs(piece).max(0))
            self.largest = np.maximum(self.largest, size)
            if piece.any():
                self._recent.append(size)
        if len(self._recent) == RECENT_RETURNS:
            recent = np.max(self._recent, 0)
            outdated = (recent > 0) & (self.largest > OUTDATED * recent)
            self.largest = np.where(outdated, recent, self.largest)

    def _average_return(self, batch: RolloutBatch, rewards: Array) -> Array:
        """Estimate a recent step's return, as the mean reward over the chance of stopping.

        That chance is 1 at a terminal step, and 1 - gamma at any other.
        """
        gammas, decay = self._signals.gammas, STEP_DECAY ** len(rewards)
        terminals = np.count_nonzero(batch.endings == "terminal") * ~self._signals.ignore_done
        self._earned = decay * self._earned + rewards.sum(0)
        self._endings = decay * self._endings + (1 - gammas) * len(rewards) + gammas * terminals
        average: Array = self._earned / np.maximum(self._endings, 1e-9)
        return average

    def state_dict(self) -> dict[str, Array]:
        """Return the extremes."""
        largest = zip(self._signals.names, self.largest[:, None], strict=True)
        return {f"returns/largest/{k}": v for k, v in largest} | {"returns/rewards": self._range}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.largest = np.hstack([arrays[f"returns/largest/{k}"] for k in self._signals.names])
        self._range = arrays["returns/rewards"]
