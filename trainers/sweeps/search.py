"""Choosing the next values to try, from the record alone, so that a resume needs nothing else."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import optuna

from trainers.sweeps.ranking import objective
from trainers.sweeps.record import Setup, Trial
from trainers.sweeps.space import Range, Values

_RANDOM_STARTS = 5  # random trials before Optuna's TPE sampler favors any region
_DRAWS = 2000  # after this many repeats, a small space is taken to be used up
_DIGITS = 3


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
