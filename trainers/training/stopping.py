"""When a run ends by itself: at `max_steps`, a reward target, a plateau or a time limit."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from trainers.events import Gate
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.training.progress import Progress

COMPLETE = "every behavior reached max_steps"


class Stopping:
    """Ends a run at `max_seconds`, or once each behavior has met a stop setting or `max_steps`."""

    def __init__(
        self,
        settings: RunSettings,
        gates: Callable[[], Sequence[Gate]],
        awaited: Callable[[], Collection[str]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`awaited` lists the saved behaviors that have training left and have not reappeared."""
        self._limit = settings.checkpoint_settings.max_seconds
        self._timeout = settings.env_settings.timeout_wait
        self._gates, self._awaited, self._clock = gates, awaited, clock
        self._started = self._idle_since = math.inf
        self._reached: dict[tuple[str, int], float] = {}  # by behavior and lesson

    def reason(self, behaviors: Collection[Progress]) -> str | None:
        """Say why to end now, if there is a reason. The first call starts the time limit."""
        now = self._clock()
        self._started = min(self._started, now)
        if training := [each for each in behaviors if not each.done]:
            self._idle_since = math.inf
            reasons = [self._target(each) or self._plateau(each) for each in training]
            if all(reasons):
                return "; ".join(map(str, reasons))
        elif behaviors and not self._awaited():
            return COMPLETE
        else:  # a behavior that may yet appear gets `timeout_wait` to do so
            self._idle_since = min(self._idle_since, now)
            if now - self._idle_since > self._timeout:
                return "no behavior is left to train"
        if self._limit is not None and now - self._started >= self._limit:
            return f"the time limit of {self._limit:g} seconds has passed"
        return None

    def _target(self, progress: Progress) -> str | None:
        """Check `stop_reward`. While a behavior is being evaluated, only that can meet it."""
        name, target = progress.behavior, progress.settings.stop_reward
        what = f"a mean {progress.measure if progress.aim else 'reward'}"
        if solved := progress.solved:
            mean = solved.mean if solved.success is None else solved.success
            return (
                f"{name} met stop_reward in evaluation, and confirmed it with {what} of "
                f"{mean:.4g} over {solved.episodes} fresh episodes"
            )
        if target is None or progress.evaluation is not None or not progress.has_full_window:
            return None
        lesson, score = (name, progress.lesson_start), fmean(progress.scores)
        if progress.meets_target(score) and not self._measures_ahead(name):
            self._reached[lesson] = progress.sign * score
        if lesson not in self._reached:
            return None
        return f"{name} reached {what} of {self._reached[lesson]:.4g} (stop_reward is {target:g})"

    def _plateau(self, progress: Progress) -> str | None:
        """Check `stop_plateau`. Waiting for a lesson that comes with time is no plateau."""
        name, patience = progress.behavior, progress.settings.stop_plateau
        if (
            patience is None
            or not progress.has_full_window
            or progress.step - progress.best_step < patience
            or "progress" in self._measures_ahead(name)
        ):
            return None
        measure = "an ELO" if progress.measure == "ELO" else f"a mean {progress.measure}"
        return (
            f"{name} has not beaten {measure} of {progress.sign * progress.best:.4g} "
            f"in {patience:,} steps (stop_plateau)"
        )

    def _measures_ahead(self, behavior: str) -> set[str]:
        """Return the measures of the gates that a behavior has yet to pass."""
        gates = (gate for gate in self._gates() if gate.behavior in (behavior, EVERY_BEHAVIOR))
        return {gate.measure for gate in gates if gate.measure}
