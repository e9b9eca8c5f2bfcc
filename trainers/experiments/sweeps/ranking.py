"""Which trial is better. A trial's seeds are always judged together."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from trainers.experiments.sweeps.record import Result, SweepRecord, Trial


class Standing(NamedTuple):
    """A trial, with its runs on fresh seeds if it is a leader."""

    trial: Trial
    finals: list[Trial]

    @property
    def fresh(self) -> list[Result]:
        """Give the results on the fresh seeds."""
        return [result for final in self.finals for result in final.latest]

    @property
    def confirmed(self) -> bool:
        """Tell whether it has trained to the end on every fresh seed."""
        return bool(self.finals) and all(final.status == "finished" for final in self.finals)


def merit(results: Sequence[Result]) -> float:
    """Give one number that orders equally many seeds by lessons passed, and then by reward.

    Tune and Optuna take a single number, so the mean reward is squeezed into less than a lesson.
    """
    reward = fmean(result.reward for result in results)
    return sum(result.lessons for result in results) + math.atan(reward) / math.pi


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Order trials by how far they trained and then by merit, with the failed ones last."""

    def key(trial: Trial) -> tuple[bool, int, float]:
        return trial.status != "failed", trial.percent, merit(trial.latest) if trial.latest else 0

    return sorted(trials, key=key, reverse=True)


def leaders(record: SweepRecord) -> list[Trial]:
    """Pick the trials that deserve fresh seeds."""
    finished = [trial for trial in ranked(record.trials) if trial.status == "finished"]
    return finished[: record.setup.plan.finalists]


def standings(record: SweepRecord) -> list[Standing]:
    """Rank all trials. The leaders go by fresh seeds alone, as their own were picked for luck."""
    numbers = {trial.number for trial in leaders(record)}
    finals = [final for final in record.finals if final.number in numbers]
    table = [
        Standing(trial, [final for final in finals if final.number == trial.number])
        for trial in ranked(record.trials)
    ]
    return sorted(table, key=lambda row: -merit(row.fresh) if row.confirmed else math.inf)
