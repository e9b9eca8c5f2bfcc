"""The score of a trial's run, from its rewards in training."""

from collections.abc import Collection
from statistics import fmean

import numpy as np

from trainers.errors import BrainyardError
from trainers.report.curves import Curve, run_curves
from trainers.runs.run import Run

_WINDOW_PERCENT = 10  # of a whole run's steps, as in `runs` and `report`


class NoScoreError(BrainyardError):
    """A run has nothing to be scored on so far."""


def mean_reward(run: Run, percent: int, judged: Collection[str]) -> float:
    """Average the recent reward of the `judged` behaviors or, by default, of all that trained."""
    curves = {curve.behavior: curve for curve in run_curves(run, run.id, run.id)}
    launches = run.record.launches
    trained = {name for each in launches for name, own in each.brains.items() if own.settings}
    behaviors = sorted(judged or trained)
    if silent := [name for name in behaviors if name not in curves]:
        raise NoScoreError(
            f"{silent[0]!r} finished no episode, so {run.id} has no score. Train for longer, "
            "or name the behaviors that count with judge"
        )
    if not behaviors:
        raise NoScoreError(f"No behavior trained in {run.id}, so it has no score")
    return fmean(recent_reward(curves[name], percent) for name in behaviors)


def recent_reward(curve: Curve, percent: int) -> float:
    """Return a behavior's recent own plus group reward, `percent` through its training.

    The window is a tenth of the whole training, and leaves out any earlier lesson. A behavior that
    has no point in it yet gets its latest.
    """
    window = curve.steps[-1] * (1 - _WINDOW_PERCENT / percent)
    start = max([window, *(lesson.step for lesson in curve.lessons)])
    recent = curve.steps > min(start, curve.steps[-1] - 1)
    return float(np.average(curve.reward[recent], weights=curve.episodes[recent]))
