"""The trials that a sweep has yet to train, and the recording of their results.

The next values to try are chosen from the record alone, so a resume needs nothing else.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna

from trainers.sweeps.ranking import finalists, format_results, objective
from trainers.sweeps.record import COMPLETE, Result, Setup, SweepRecord, Trial, format_values
from trainers.sweeps.space import Range, Values

logger = logging.getLogger(__name__)

LOST = "its process was lost twice, perhaps for lack of memory; --debug shows Ray's log"

_RANDOM_STARTS = 5  # random trials before Optuna's TPE sampler favors any region
_DRAWS = 2000  # after this many repeats, a small space is taken to be used up
_DIGITS = 3


class TrialQueue:
    """Yields the search's trials, then the finalists on fresh seeds, and saves each change.

    Trials that failed in an earlier launch get another try: the cause may have been a full disk.
    """

    def __init__(self, record: SweepRecord, save: Callable[[SweepRecord], None]) -> None:
        self.record, self._save = record, save
        self.running: dict[str, Trial] = {}
        self._lost: set[str] = set()
        self._searching = True
        for trial in (*record.trials, *record.finals):
            if trial.status == "failed":
                trial.status, trial.error = "unfinished", None

    def upcoming(self) -> Trial | None:
        """Return the next trial to start. There is none while finals wait for the search."""
        trials = self.record.trials
        if waiting := self._first_waiting(trials):
            return waiting
        values = propose(self.record.setup, trials) if self._searching else None
        if values is not None:
            seeds = list(range(1, self.record.setup.search_space.seeds + 1))
            trials.append(Trial(number=len(trials), values=values, seeds=seeds))
            return trials[-1]
        self._searching = False
        if any(trial.status == "unfinished" for trial in trials):
            return None
        return self._first_waiting(self._finals())

    def start(self) -> Trial | None:
        """Take the upcoming trial, if there is one."""
        if trial := self.upcoming():
            self.running[trial.label] = trial
            self._save(self.record)
            verb = "resumes" if trial.results else "starts" + " on a fresh seed" * trial.final
            logger.info("%s %s: %s", trial.label, verb, format_values(trial.values))
        return trial

    def scored(self, label: str, percent: int, results: list[Result], *, stopped: bool) -> None:
        """Record a trial's results at a stage, and whether it was stopped there."""
        trial = self.running[label]
        trial.results[percent] = results
        progress = f"at {percent}%"
        if percent == COMPLETE:
            trial.status = progress = "finished"
        elif stopped:
            trial.status, progress = "stopped", f"stopped at {percent}%"
        if trial.status != "unfinished":
            del self.running[label]
        self._save(self.record)
        logger.info(
            "%s %s: %s", label, progress, format_results(results, self.record.setup.search_space)
        )

    def failed(self, label: str, error: str) -> None:
        """Record that a trial cannot go on."""
        trial = self.running.pop(label)
        trial.status, trial.error = "failed", error
        self._save(self.record)
        logger.warning("%s failed: %s", label, error)

    def lost(self, label: str) -> None:
        """Record that a trial's process has died. The first time, it waits to start again."""
        if label in self._lost:
            self.failed(label, LOST)
        else:
            self._lost.add(label)
            del self.running[label]
            logger.warning("The process of %s was lost. It resumes from its checkpoints.", label)

    def _first_waiting(self, trials: list[Trial]) -> Trial | None:
        unfinished = (trial for trial in trials if trial.status == "unfinished")
        return next((trial for trial in unfinished if trial.label not in self.running), None)

    def _finals(self) -> list[Trial]:
        """List a final for each finalist and fresh seed, adding those that the record lacks."""
        search_space, stored = (
            self.record.setup.search_space,
            {each.label: each for each in self.record.finals},
        )
        wanted = [
            Trial(number=finalist.number, values=finalist.values, seeds=[seed], final=True)
            for finalist in finalists(self.record)
            for seed in range(
                search_space.seeds + 1, search_space.seeds + search_space.final_seeds + 1
            )
        ]
        self.record.finals += [final for final in wanted if final.label not in stored]
        return [stored.get(final.label, final) for final in wanted]


def propose(setup: Setup, trials: Sequence[Trial]) -> Values | None:
    """Return values that no trial has had, or None if the search is over."""
    search_space, tried = setup.search_space, [trial.values for trial in trials]
    if not trials:
        return setup.unchanged
    if search_space.search == "grid":
        grid = itertools.product(*search_space.space.values())
        candidates = (dict(zip(search_space.space, point, strict=True)) for point in grid)
        return next((values for values in candidates if values not in tried), None)
    if len(trials) > search_space.trials:
        return None
    return next((values for values in _draws(setup, trials) if values not in tried), None)


def _draws(setup: Setup, trials: Sequence[Trial]) -> Iterator[Values]:
    """Yield the sampler's choice and then, in case that has been tried, random ones."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space, seed = setup.search_space.space, setup.seed + len(trials) * 2**20
    distributions = {key: _distribution(space[key], key in setup.integer_keys) for key in space}

    def draw(study: Any) -> Values:
        drawn = study.ask(distributions).params
        return {key: _value(dimension, drawn[key]) for key, dimension in space.items()}

    if setup.search_space.search == "optuna":
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_STARTS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            _optuna_trial(trial, space, distributions)
            for trial in trials
            if trial.values and trial.status != "unfinished"
        )
        yield draw(study)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    for _ in range(_DRAWS):
        yield draw(study)


def _distribution(dimension: Range | list[Any], integer: bool) -> Any:
    kinds = optuna.distributions
    if isinstance(dimension, list):  # by position, since a choice may be a list or a section
        return kinds.CategoricalDistribution(range(len(dimension)))
    if integer:
        return kinds.IntDistribution(int(dimension.min), int(dimension.max), log=dimension.log)
    return kinds.FloatDistribution(dimension.min, dimension.max, log=dimension.log)


def _value(dimension: Range | list[Any], drawn: Any) -> Any:
    """Look up a choice, or round a number to the digits that its range makes worth reading."""
    if isinstance(dimension, list):
        return dimension[drawn]
    if isinstance(drawn, int):
        return drawn
    narrowness = max(-dimension.min, dimension.max) / (dimension.max - dimension.min)
    digits = _DIGITS + round(math.log10(narrowness))
    return min(max(float(f"{drawn:.{digits}g}"), dimension.min), dimension.max)


def _optuna_trial(
    trial: Trial, space: dict[str, Range | list[Any]], distributions: dict[str, Any]
) -> Any:
    """Describe a trial to Optuna. It would ignore a failed one, so that counts as cut short."""
    finished = trial.status == "finished"
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState.COMPLETE if finished else optuna.trial.TrialState.PRUNED,
        value=objective(trial.latest) if finished else None,
        intermediate_values={percent: objective(each) for percent, each in trial.results.items()},
        distributions=distributions,
        params={
            key: each.index(trial.values[key]) if isinstance(each, list) else trial.values[key]
            for key, each in space.items()
        },
    )
