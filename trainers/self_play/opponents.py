"""A behavior's past policy snapshots, and their ELO ratings."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from trainers.runs.checkpoints import Json
from trainers.settings.behavior import SelfPlaySettings
from trainers.specs import Array

SMOOTHING = 0.02  # the weight of the newest match in an opponent's `loss_rate`
PREFIX = "self_play/"


@dataclass
class Opponent:
    """A policy's weights and its rating."""

    arrays: Mapping[str, Array]
    rating: float
    loss_rate: float = 0.5  # a moving average of the learner's results against it


def update_elo(learner: Opponent, opponents: Sequence[Sequence[Opponent]], result: float) -> None:
    """Update ELO ratings after a match, with K = 1. Against itself, a policy's rating stays.

    `opponents` holds each opposing behavior's policies, one for each team. They share its change.
    """
    gap = fmean(fmean(each.rating for each in teams) for teams in opponents) - learner.rating
    change = result - 1 / (1 + 10 ** (gap / 400))
    learner.rating += change
    for teams in opponents:
        for opponent in teams:
            opponent.rating -= change / len(teams)
            opponent.loss_rate += SMOOTHING * (result - opponent.loss_rate)


class OpponentPool:
    """The latest policy, and a window of snapshots to sample opponents from."""

    def __init__(self, settings: SelfPlaySettings, arrays: Mapping[str, Array]) -> None:
        self.latest = Opponent(arrays, settings.initial_elo)
        self.past = deque([Opponent(arrays, settings.initial_elo)], settings.window)
        self._settings = settings

    def save(self) -> None:
        """Add the latest policy to the window."""
        self.past.append(Opponent(self.latest.arrays, self.latest.rating))

    def sample(self, rng: np.random.Generator) -> Opponent:
        """Choose an opponent.

        `hard_opponents` is the power of prioritized fictitious self-play (Vinyals et al., 2019).
        """
        if rng.random() < self._settings.play_against_latest_model_ratio:
            return self.latest
        win_rates = np.array([max(1 - each.loss_rate, 0.01) for each in self.past])
        weights = win_rates**self._settings.hard_opponents
        return self.past[rng.choice(len(weights), p=weights / weights.sum())]

    def state_dict(self) -> tuple[dict[str, Array], Json]:
        """Return the arrays and values for a checkpoint."""
        arrays = {
            f"{PREFIX}{index}/{name}": array
            for index, each in enumerate(self.past)
            for name, array in each.arrays.items()
        }
        past = [[each.rating, each.loss_rate] for each in self.past]
        return arrays, {"rating": self.latest.rating, "past": past}

    def load_state_dict(self, arrays: Mapping[str, Array], values: Json) -> None:
        """Restore from a checkpoint. A window that has shrunk keeps the newest."""
        self.latest.rating = values["rating"]
        self.past.clear()
        for index, record in enumerate(values["past"]):
            own = {name: arrays[f"{PREFIX}{index}/{name}"] for name in self.latest.arrays}
            self.past.append(Opponent(own, *record))
