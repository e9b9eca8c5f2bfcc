"""Ending a run on a reward target, a plateau or a time limit."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from trainers.events import BrainStarted, Evaluated, Event, Gate, Played
from trainers.runs.recent_rewards import RecentRewards
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest


class _StopCriteria:
    """One training behavior's results under the current lessons, against its stop settings."""

    def __init__(self, behavior: str, settings: BehaviorSettings) -> None:
        self.behavior, self.settings = behavior, settings
        self._rewards = RecentRewards()
        self._best, self._best_step = -math.inf, 0
        self._reached: float | None = None
        self._waiting = False

    def update(
        self,
        rewards: Sequence[float],
        step: int,
        gates: Sequence[Gate],
        rating: float | None,
        evaluated: bool,
    ) -> None:
        """Count the rewards of episodes that have ended. In self-play, a plateau is the ELO's."""
        self._rewards.extend(rewards)
        if not self._rewards.full:
            return
        ahead = {gate.measure for gate in gates if gate.behavior in (self.behavior, EVERY_BEHAVIOR)}
        ahead.discard(None)
        self._waiting = "progress" in ahead  # the next lesson will come, so this is no plateau
        mean, target = self._rewards.mean, self.settings.stop_reward
        if (level := mean if rating is None else rating) > self._best:
            self._best, self._best_step = level, step
        if target is not None and mean >= target and not (ahead or evaluated):
            self._reached = mean

    def stop_reason(self, step: int) -> str | None:
        """Describe the stop condition that the behavior has met, if there is one."""
        if self._reached is not None:
            return (
                f"{self.behavior} reached a mean reward of {self._reached:.4g} "
                f"(stop_reward is {self.settings.stop_reward:g})"
            )
        patience = self.settings.stop_plateau
        measured = self._rewards.full and not self._waiting
        if patience is not None and measured and step - self._best_step >= patience:
            measure = "an ELO" if self.settings.self_play else "a mean reward"
            return (
                f"{self.behavior} has not beaten {measure} of {self._best:.4g} "
                f"in {patience:,} steps (stop_plateau)"
            )
        return None


class EarlyStop:
    """Requests a stop at `max_seconds`, or once every training behavior is done.

    A behavior is done when it has met its `stop_reward`, its `stop_plateau` or its `max_steps`.
    While the run is `evaluating`, only an evaluation can meet `stop_reward`.
    """

    def __init__(
        self,
        settings: RunSettings,
        request: StopRequest,
        evaluating: Callable[[], bool] = lambda: False,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._limit = settings.checkpoint_settings.max_seconds
        self._request, self._clock = request, clock
        self.needs_final_evaluation = False  # if it stopped the run with no confirmed one
        self._deadline = math.inf
        self._criteria: list[_StopCriteria] = []
        self._enabled, self._evaluating = False, evaluating
        self._solved: dict[str, str] = {}
        self._steps: Mapping[str, int] = {}
        self._lessons: list[int] | None = None
        self._stage = 0  # episodes begun at an earlier stage do not count

    def __call__(self, event: Event) -> None:
        """Take in an event, and request a stop if it is time to."""
        match event:
            case Played():
                self._steps = event.steps
                if self._clock() >= self._deadline:
                    self._stop(f"the time limit of {self._limit:g} seconds has passed")
                if self._enabled and (event.episodes or self._lessons is None):
                    self._update(event)
                    self._stop_if_done()
            case Evaluated(solved=True):
                self._solved[event.behavior] = (
                    f"{event.behavior} met stop_reward in evaluation, and confirmed it with a mean "
                    f"reward of {event.mean:.4g} over {event.episodes} fresh episodes"
                )
                self._stop_if_done()
            case BrainStarted(settings=settings):
                if self._limit is not None:
                    self._deadline = min(self._deadline, self._clock() + self._limit)
                if settings is not None:
                    self._criteria.append(_StopCriteria(event.behavior, settings))
                    self._enabled |= (settings.stop_reward, settings.stop_plateau) != (None, None)

    def _update(self, event: Played) -> None:
        gates = event.gates()
        lessons = [gate.lesson for gate in gates]
        changed = self._lessons not in (None, lessons)
        stage = max([self._stage + changed, *(episode.stage for episode in event.episodes)])
        if stage > self._stage:  # the game has changed for every behavior
            self._criteria = [
                _StopCriteria(each.behavior, each.settings) for each in self._criteria
            ]
        self._lessons, self._stage = lessons, stage
        if changed:
            return  # these may be the very episodes that ended the lesson
        for each in self._criteria:
            rewards = [
                episode.total_reward
                for episode in event.episodes
                if episode.behavior == each.behavior and episode.stage == stage
            ]
            step, rating = event.steps.get(each.behavior, 0), event.ratings.get(each.behavior)
            each.update(rewards, step, gates, rating, self._evaluating() and rating is None)

    def _stop_if_done(self) -> None:
        reasons = [
            self._solved.get(each.behavior) or each.stop_reason(step)
            for each in self._criteria
            if (step := self._steps.get(each.behavior, 0)) < each.settings.max_steps
        ]
        if reasons and all(reasons):
            self._stop("; ".join(map(str, reasons)))

    def _stop(self, reason: str) -> None:
        if not self._request.reason:
            self.needs_final_evaluation = len(self._solved) < len(self._criteria)
            self._request.request(reason)
