"""How a sweep's trials rank, and the table and lines that say so."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from trainers.console.wording import figure
from trainers.report.estimates import estimate, welch_difference
from trainers.sweeps.record import (
    ARGUMENTS,
    Result,
    SweepRecord,
    Trial,
    format_value,
    format_values,
    short_keys,
)
from trainers.sweeps.space import SearchSpace, Values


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


def format_results(results: Sequence[Result], search_space: SearchSpace) -> str:
    """Format the results of some seeds for a line of progress."""
    mean = figure(fmean(result.figure for result in results))
    seeds = f" (seeds: {', '.join(figure(r.figure) for r in results)})" * (len(results) > 1)
    return f"{_lessons(results)}{_metric(search_space, results)} {mean}{seeds}"


def table_rows(table: Sequence[RankedTrial], search_space: SearchSpace) -> list[list[str]]:
    """Lay out the ranking, with its headings as the first row."""
    metric = _metric(search_space, [result for row in table for result in row.trial.latest])
    keys = short_keys(search_space.space)
    rows = [["Rank", "Trial", "Status", f"Fresh {metric}", f"Search {metric}", *keys.values()]]
    for rank, row in enumerate(table, 1):
        trial, values = row.trial, _shown(row.trial.values, search_space)
        status = f"stopped at {trial.percent}%" if trial.status == "stopped" else trial.status
        if any(final.status == "failed" for final in row.finals):
            status = "failed on a fresh seed"
        cells = [format_value(values[key]) if values else "unchanged" for key in keys]
        rows.append([str(rank), trial.name, status, _cell(row.fresh), _cell(trial.latest), *cells])
    return rows


def format_best(table: Sequence[RankedTrial]) -> str:
    """Name the best trial, and say whether its lead on fresh seeds could be chance."""
    best, *others = (row for row in table if row.confirmed)
    text = f"The best is {best.trial.name}: {format_values(best.trial.values)}."
    if not others:
        return text
    pair, second = (best.fresh, others[0].fresh), others[0].trial.name
    ours, theirs = (sum(result.lessons for result in each) for each in pair)
    if ours != theirs:
        return f"{text} On fresh seeds it passed more lessons than {second}."
    gap = welch_difference(*([result.reward for result in each] for each in pair))
    doubt = ", which could be chance" * (gap.margin is None or gap.mean <= gap.margin)
    return f"{text} On fresh seeds it leads {second} by {' ± '.join(gap.formatted())}{doubt}."


def _shown(values: Values, search_space: SearchSpace) -> Values:
    """Name a choice of the game's arguments, which may be secret, by its place in the space."""
    return values | {
        key: f"choice {choices.index(values[key]) + 1}"
        for key, choices in search_space.space.items()
        if ARGUMENTS in f"{key} {choices}" and isinstance(choices, list) and key in values
    }


def _metric(search_space: SearchSpace, results: Sequence[Result]) -> str:
    if results and (aim := results[0].success):
        return aim.statistic
    return "win rate" if search_space.rival else "reward"


def _lessons(results: Sequence[Result]) -> str:
    passed = fmean(result.lessons for result in results)
    return f"{passed:.3g} lesson{'s' * (passed != 1)}, " if passed else ""


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return "-"
    return _lessons(results) + " ± ".join(estimate([each.figure for each in results]).formatted())
