"""When a run ends by itself: at `max_steps`, a reward target, a plateau or a time limit.

Under `max_steps: auto`, behaviors learn until none of them improves any more, since one's progress
may change another's task. Then they all anneal. This counts steps and training episodes, and no
seconds or evaluations, so that a seed repeats.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from trainers.events import Gate
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.settings.span import ANNEALED_SHARE, Span
from trainers.training.curve import LONG_PATIENCE, PATIENCE
from trainers.training.progress import Progress

logger = logging.getLogger(__name__)

COMPLETE = "every behavior reached max_steps"
CHECK_GROWTH = 1.02  # of the steps, between looks at the curves
PATIENT_SHARE = 1 / 3  # of a behavior's steps, the least that it waits for a gain
# It also waits for so many episodes, and for ten times as many with `LONG_PATIENCE`.
FEWEST_EPISODES, EPISODES_PER_AGENT = 30, 2
ANNEALED_EPISODES = 1.5  # annealing lasts for at least this many times those episodes
FIRST_LENGTH = 1000  # the decisions that stand for an episode until one has ended
REPEATS = 5  # this many duplicates among the recent scores show a game that counts its points
ELO_RISE = 20  # more than a one-sided rating's mean wanders by


def _steps_for_episodes(progress: Progress) -> float:
    """Return the steps of the fewest episodes that show anything. Long ones weigh more."""
    lengths = [each.decisions for each in progress.recent.episodes]
    length = fmean(lengths, weights=lengths) if lengths else FIRST_LENGTH
    return length * max(FEWEST_EPISODES, EPISODES_PER_AGENT * progress.agents)


def _is_gaining_on_rivals(progress: Progress, steps: int) -> bool:
    """Return whether a one-sided ELO has risen in the last steps, even if far below its start."""
    step = progress.step
    return progress.has_one_sided_score and progress.curve.rise(step - steps, step) > ELO_RISE


def why_stalled(progress: Progress, lessons_ahead: bool) -> str | None:
    """Say that a behavior has stopped improving, if it has."""
    name, measure, curve, step = progress.behavior, progress.measure, progress.curve, progress.step
    repeats = len(progress.scores) - len(set(progress.scores))
    earned = curve.patience(progress.from_random, repeats >= REPEATS and measure != "ELO")
    steps = LONG_PATIENCE if earned is None or lessons_ahead else earned
    if not progress.settings.trainer.on_policy:  # it learns far more from each step
        steps /= 4
    for_episodes = _steps_for_episodes(progress) * max(10 * steps / LONG_PATIENCE, 1)
    steps = round(max(steps, for_episodes, PATIENT_SHARE * step))
    first = step - steps
    if first < progress.patient_since or curve.has_gained(first, step, progress.from_random):
        return None
    if _is_gaining_on_rivals(progress, steps):
        return None
    if lessons_ahead:
        return f"{name} is stuck: no new lesson and no better {measure} in {steps:,} steps"
    if not progress.recent.count and curve.best_episode == -math.inf:
        return f"{name} cannot be measured: no episode ended in {steps:,} steps"
    if progress.has_one_sided_score:
        return f"{name} has not gained on its rivals in {steps:,} steps"
    if earned is None and progress.from_random:
        return f"{name} did not learn: no better {measure} than random play's in {steps:,} steps"
    return f"{name} stopped improving: no better {measure} in {steps:,} steps"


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
        self.complete = False  # whether it has ended with no training left
        self._check_at = 0.0
        self._moved: dict[str, tuple[int, int]] = {}  # a step, and the run's total at that time
        self._reached: dict[tuple[str, int], float] = {}  # by behavior and lesson

    def reason(self, behaviors: Collection[Progress]) -> str | None:
        """Say why to end now, if there is a reason. The first call starts the time limit."""
        now = self._clock()
        self._started = min(self._started, now)
        if (total := sum(each.step for each in behaviors)) >= self._check_at:
            self._check_at = total * CHECK_GROWTH
            self._plan_ending([e for e in behaviors if e.settings.max_steps == "auto"], total)
        if training := [each for each in behaviors if not each.done]:
            self._idle_since = math.inf
            reasons = [self._target(each) or self._plateau(each) for each in training]
            if all(reasons):
                return "; ".join(map(str, reasons))
        elif behaviors and not self._awaited():
            self.complete = True
            stalled = [each.why_annealed for each in behaviors if each.why_annealed]
            return "; ".join(stalled) or COMPLETE
        else:  # a behavior that may yet appear gets `timeout_wait` to do so
            self._idle_since = min(self._idle_since, now)
            if now - self._idle_since > self._timeout:
                return "no behavior is left to train"
        if self._limit is not None and now - self._started >= self._limit:
            return f"the time limit of {self._limit:g} seconds has passed"
        return None

    def _plan_ending(self, behaviors: Sequence[Progress], total: int) -> None:
        """Start annealing once all have stalled, and call that off at a new furthest lesson."""
        gates, reasons, gone = self._gates(), {}, []
        lessons, ahead = sum(gate.lesson for gate in gates), any(gate.measure for gate in gates)
        for each in behaviors:
            if lessons > each.furthest_lesson:
                each.furthest_lesson = lessons
                each.learn_on()
            if not each.done and self._has_left(each, total):
                gone.append(each)
            elif each.span.phase(each.step) == "learning":
                waits = "progress" in self._measures_ahead(each.behavior)
                reasons[each] = None if waits else why_stalled(each, ahead)
        if not all(reasons.values()):
            return
        for each in gone:
            each.span, each.why_annealed = Span(0, each.step), f"{each.behavior} left the game"
        for each, reason in reasons.items():
            # A mistake shows only as an episode ends, and there must be time to unlearn it.
            shortest = ANNEALED_EPISODES * _steps_for_episodes(each)
            end = math.ceil(max(each.step / (1 - ANNEALED_SHARE), each.step + shortest))
            each.span, each.why_annealed = Span(each.step, end), str(reason)
            logger.info("%s. It now anneals until step %s.", reason, f"{end:,}")

    def _has_left(self, progress: Progress, total: int) -> bool:
        """Return whether a behavior has taken no step for longer than self-play's turns explain."""
        step, then = self._moved.get(progress.behavior, (None, total))
        if step != progress.step:
            self._moved[progress.behavior] = progress.step, (then := total)
        turn = progress.settings.self_play.team_change if progress.settings.self_play else 0
        return total - then > PATIENCE + 2 * turn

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
            or _is_gaining_on_rivals(progress, patience)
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
