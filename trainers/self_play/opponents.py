"""ELO ratings, and the pool of rated snapshots that opponents are drawn from."""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from trainers.networks.transfer import transfer
from trainers.runs.checkpoints import Json
from trainers.settings.behavior import SelfPlaySettings
from trainers.specs import Array, BehaviorSpec

SMOOTHING = 0.02  # the weight of the newest match in an opponent's `loss_rate`
PREFIX = "self_play/"
SIDE_MATCHES = 1000  # about this many of the latest show a side's advantage


@dataclass
class Opponent:
    """A policy's weights and its rating."""

    arrays: Mapping[str, Array]
    rating: float
    loss_rate: float = 0.5  # a moving average of the learner's results against it


def elo_gap(mean_result: float) -> float:
    """Return the lead in rating that a mean result stands for, which is at most about 800."""
    share = min(max(mean_result, 0.01), 0.99)
    return 400 * math.log10(share / (1 - share))


class SideAdvantage:
    """What playing on each team is worth, as moving first is in a board game.

    It is measured in matches between equal weights, where skill cannot explain a lead.
    """

    def __init__(self, saved: Sequence[Sequence[float]] = ()) -> None:
        self._teams = {int(team): (int(matches), mean) for team, matches, mean in saved}

    def add(self, team: int, others: Collection[int], result: float) -> None:
        """Count a team's result. If there is one other team, that has had the opposite."""
        opposite = dict.fromkeys(others, 1 - result) if len(others) == 1 else {}
        for side, own in ({team: result} | opposite).items():
            matches, mean = self._teams.get(side, (0, 0.5))
            matches = min(matches + 1, SIDE_MATCHES)
            self._teams[side] = matches, mean + (own - mean) / matches

    def of(self, team: int) -> float:
        """Return it in ELO. A lead within three standard errors is none, as with equal sides."""
        matches, mean = self._teams.get(team, (1, 0.5))
        lead, luck = mean - 0.5, 3 * 0.5 / math.sqrt(matches)
        # Shrinking the lead by (luck / lead)² makes it grow from 0 at that threshold.
        return elo_gap(mean - luck**2 / lead) if abs(lead) > luck else 0.0

    def state(self) -> list[list[float]]:
        """Return what the constructor takes."""
        return [[team, *record] for team, record in self._teams.items()]


def update_elo(
    learner: Opponent, opponents: Sequence[Sequence[Opponent]], result: float, advantage: float = 0
) -> None:
    """Update ELO ratings after a match, with K = 1. Against itself, a policy's rating stays.

    `opponents` holds each opposing behavior's policies, one for each team. They share its change.
    `advantage` is that of the learner's side.
    """
    gap = fmean(fmean(each.rating for each in teams) for teams in opponents) - learner.rating
    change = result - 1 / (1 + 10 ** ((gap - advantage) / 400))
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
        self.advantage = SideAdvantage()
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
        return arrays, {"rating": self.latest.rating, "past": past, "sides": self.advantage.state()}

    def load_state_dict(
        self,
        arrays: Mapping[str, Array],
        values: Json,
        grown: tuple[BehaviorSpec, BehaviorSpec] | None = None,
    ) -> None:
        """Restore from a checkpoint. A window that has shrunk keeps the newest.

        If the game has `grown`, from one spec to the other, the opponents grow with it.
        """
        self.latest.rating = values["rating"]
        self.advantage = SideAdvantage(values.get("sides", ()))
        self.past.clear()
        for index, record in enumerate(values["past"]):
            prefix = f"{PREFIX}{index}/"
            own = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
            if grown:
                own = transfer(own, grown[0], self.latest.arrays, grown[1]).arrays
            # An older run has no moments for images and entities. The latest's leave those raw.
            own = {name: own.get(name, latest) for name, latest in self.latest.arrays.items()}
            self.past.append(Opponent(own, *record))
