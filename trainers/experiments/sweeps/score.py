"""How a run did, read from its folder."""

from collections.abc import Collection
from statistics import fmean

import numpy as np

from trainers.errors import BrainyardError
from trainers.experiments.report.curves import Curve, run_curves
from trainers.runs.run import Run

_WINDOW_PERCENT = 10  # of a whole run's steps, as in `runs` and `report`


class NoScoreError(BrainyardError):
    """A run has nothing to be scored on so far."""


def lessons_passed(run: Run) -> int:
    """Add up the lesson numbers of all parameters, at the run's latest checkpoint."""
    return sum(run.checkpoint().curriculum["lessons"].values())


def mean_reward(run: Run, percent: int, judged: Collection[str]) -> float:
    """Average the late reward of the `judged` brains or, if none is named, of all that trained."""
    curves = {curve.behavior: curve for curve in run_curves(run, run.id, run.id)}
    launches = run.record.launches
    trained = {name for each in launches for name, brain in each.brains.items() if brain.settings}
    brains = sorted(judged or trained)
    if silent := [name for name in brains if name not in curves]:
        raise NoScoreError(
            f"{silent[0]!r} finished no episode, so {run.id} has no score. Train for longer, "
            "or name the brains that count with judge"
        )
    if not brains:
        raise NoScoreError(f"No brain trained in {run.id}, so it has no score")
    return fmean(late_reward(curves[name], percent) for name in brains)


def late_reward(curve: Curve, percent: int) -> float:
    """Give a brain's reward, which includes its group's, when it is `percent` through its training.

    The window is a tenth of the whole training, and leaves out any earlier lesson. A brain that
    has no point in it yet gets its latest.
    """
    window = curve.steps[-1] * (1 - _WINDOW_PERCENT / percent)
    start = max([window, *(lesson.step for lesson in curve.lessons)])
    late = curve.steps > min(start, curve.steps[-1] - 1)
    return float(np.average(curve.reward[late], weights=curve.episodes[late]))
