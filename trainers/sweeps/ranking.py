"""Ranking a sweep's trials. A trial's seeds are always scored together."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from trainers.sweeps.record import Result, SweepRecord, Trial


class RankedTrial(NamedTuple):
    """A trial, with its runs on fresh seeds if it is a finalist."""

    trial: Trial
    finals: list[Trial]

    @property
    def fresh(self) -> list[Result]:
        """The results on the fresh seeds."""
        return [result for final in self.finals for result in final.latest]

    @property
    def confirmed(self) -> bool:
        """Whether it has trained to the end on every fresh seed."""
        return bool(self.finals) and all(final.status == "finished" for final in self.finals)


def objective(results: Sequence[Result]) -> float:
    """Return one number that orders equally many seeds by lessons passed, and then by reward.

    Tune and Optuna take a single number, so the mean reward is squeezed into less than a lesson.
    """
    reward = fmean(result.reward for result in results)
    return sum(result.lessons for result in results) + math.atan(reward) / math.pi


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Order trials by how far they trained and then by objective, with the failed ones last."""

    def key(trial: Trial) -> tuple[bool, int, float]:
        score = objective(trial.latest) if trial.latest else 0
        return trial.status != "failed", trial.percent, score

    return sorted(trials, key=key, reverse=True)


def finalists(record: SweepRecord) -> list[Trial]:
    """Return the best trials, which are trained again on fresh seeds."""
    finished = [trial for trial in ranked(record.trials) if trial.status == "finished"]
    return finished[: record.setup.search_space.finalists]


def rank_trials(record: SweepRecord) -> list[RankedTrial]:
    """Rank all trials. Finalists go by fresh seeds alone, which are free of selection bias."""
    numbers = {trial.number for trial in finalists(record)}
    finals = [final for final in record.finals if final.number in numbers]
    table = [
        RankedTrial(trial, [final for final in finals if final.number == trial.number])
        for trial in ranked(record.trials)
    ]
    return sorted(table, key=lambda row: -objective(row.fresh) if row.confirmed else math.inf)
