"""One brain's earlier selves, and the ELO ratings of them all."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from trainers.runs.state import Json
from trainers.settings.behavior import SelfPlaySettings
from trainers.specs import Array

RECENCY = 0.02  # the weight of the newest match in an opponent's `conceded`
PREFIX = "self_play/"


@dataclass
class Opponent:
    """A policy's weights and its standing."""

    arrays: Mapping[str, Array]
    rating: float
    conceded: float = 0.5  # the learner's recent score against it


def rate(learner: Opponent, opponents: Sequence[Sequence[Opponent]], result: float) -> None:
    """Move ratings after a match, with K = 1. Against itself, a brain's rating stays.

    `opponents` holds each opposing brain's contenders, one for each team. They share its change.
    """
    gap = fmean(fmean(each.rating for each in teams) for teams in opponents) - learner.rating
    change = result - 1 / (1 + 10 ** (gap / 400))
    learner.rating += change
    for teams in opponents:
        for opponent in teams:
            opponent.rating -= change / len(teams)
            opponent.conceded += RECENCY * (result - opponent.conceded)


class OpponentPool:
    """The latest policy, and a window of snapshots to draw opponents from."""

    def __init__(self, settings: SelfPlaySettings, arrays: Mapping[str, Array]) -> None:
        self.latest = Opponent(arrays, settings.initial_elo)
        self.past = deque([Opponent(arrays, settings.initial_elo)], settings.window)
        self._settings = settings

    def save(self) -> None:
        """Add the latest policy to the window."""
        self.past.append(Opponent(self.latest.arrays, self.latest.rating))

    def draw(self, rng: np.random.Generator) -> Opponent:
        """Choose an opponent.

        `hard_opponents` is the power of prioritized fictitious self-play (Vinyals et al., 2019).
        """
        if rng.random() < self._settings.play_against_latest_model_ratio:
            return self.latest
        hardness = np.array([max(1 - each.conceded, 0.01) for each in self.past])
        weights = hardness**self._settings.hard_opponents
        return self.past[rng.choice(len(weights), p=weights / weights.sum())]

    def state(self) -> tuple[dict[str, Array], Json]:
        """Give the arrays and values that `restore` needs."""
        arrays = {
            f"{PREFIX}{index}/{name}": array
            for index, each in enumerate(self.past)
            for name, array in each.arrays.items()
        }
        past = [[each.rating, each.conceded] for each in self.past]
        return arrays, {"rating": self.latest.rating, "past": past}

    def restore(self, arrays: Mapping[str, Array], values: Json) -> None:
        """Go on from a checkpoint. A window that has shrunk keeps the newest."""
        self.latest.rating = values["rating"]
        self.past.clear()
        for index, standing in enumerate(values["past"]):
            own = {name: arrays[f"{PREFIX}{index}/{name}"] for name in self.latest.arrays}
            self.past.append(Opponent(own, *standing))
