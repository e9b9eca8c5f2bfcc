"""How far a behavior has come. Stopping, model keeping, verdicts and the console all read this."""

import logging
import math
from collections.abc import Iterable

from trainers.confidence import RewardStats
from trainers.console.wording import figure
from trainers.events import WINDOW, Episode, Evaluated, RecentRewards
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.runs.retention import GAME_CHANGES, MIN_EPISODES, UNCHECKED_RESUMES
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import RunPosition
from trainers.training.curve import RewardCurve

logger = logging.getLogger(__name__)

ANNEALED_SHARE = 0.2  # of `max_steps`, at its end


class Progress:
    """One behavior's steps, and its results in the current lesson.

    The game may have been edited since the last launch, so a resume starts `recent` afresh and
    compares its first episodes with the saved ones. If they earn clearly less, that counts in
    `game_changes`; if they cannot be compared, in `unchecked_resumes`. Models are ranked by both.
    """

    def __init__(
        self,
        behavior: str,
        settings: BehaviorSettings,
        agents: int = 1,
        saved: BehaviorState | None = None,
    ) -> None:
        self.behavior, self.settings = behavior, settings
        self.step, self.lesson_start = (saved.step, saved.stage) if saved else (0, 0)
        self.recent = RecentRewards()
        self.curve = RewardCurve(self.step, max(MIN_EPISODES, 2 * agents))
        self.rating: float | None = None  # in self-play
        self.best, self.best_step = -math.inf, self.step  # of `score`, over full windows
        # For each policy version that `count` has just met for the first time, `score` until then.
        self.scores_before: dict[int, float | None] = {}
        self.evaluation: Json | None = None  # the parameters under which it is being evaluated
        self.solved: Evaluated | None = None  # the evaluation that met `stop_reward`
        self._version = -1

        values = saved.values if saved else {}
        self.has_learned: bool = values.get("has_learned", bool(self.step))  # in an earlier lesson
        self.game_changes: int = values.get(GAME_CHANGES, 0)
        self.unchecked_resumes: int = values.get(UNCHECKED_RESUMES, 0)
        self._saved_rewards: list[float] = values.get("recent_rewards", [])
        if "curve" in values:
            self.curve.restore(values["curve"])
        if saved and (settings.self_play or len(self._saved_rewards) < MIN_EPISODES):
            self._skip_check()

    @property
    def share(self) -> float:
        """The share of `max_steps` that has been taken."""
        return self.step / self.settings.max_steps

    @property
    def done(self) -> bool:
        """Whether the behavior has reached `max_steps`."""
        return self.share >= 1

    @property
    def position(self) -> RunPosition:
        """What the trainer is told of the run."""
        remaining = min(max(1 - self.share, 0) / ANNEALED_SHARE, 1)
        return RunPosition(remaining, self.lesson_start + self.game_changes)

    @property
    def reward(self) -> float | None:
        """The recent mean reward. Early in a resume, it is still the saved one."""
        rewards = self._saved_rewards or self.recent.totals
        return RewardStats.of(rewards).mean if rewards else None

    @property
    def score(self) -> float | None:
        """What models are compared by: the recent reward or the ELO, once it has some weight."""
        if self.recent.count < MIN_EPISODES:
            return None
        return self.recent.mean if self.rating is None else self.rating

    def enter_lesson(self, lesson_start: int) -> None:
        """Start afresh if the current lesson, which began at this stage, is a new one."""
        if lesson_start == self.lesson_start:
            return
        self.lesson_start = lesson_start
        if self.step:  # a lesson that was passed too quickly for a trend counts as learned
            self.has_learned |= not (trend := self.curve.trend()) or trend.improved
        self.recent.clear()
        self.curve.restart(self.step)
        self.best, self.best_step = -math.inf, self.step
        if self._saved_rewards:
            self._skip_check()

    def count(self, episodes: Iterable[Episode], rating: float | None = None) -> None:
        """Take episodes in the order in which they began. Those of earlier lessons are left out."""
        self.rating, self.scores_before, before = rating, {}, self.recent.count
        for episode in episodes:
            if episode.stage < self.lesson_start:
                continue
            if episode.version > self._version:
                self._version, self.scores_before[episode.version] = episode.version, self.score
            self.recent.add(episode)
            if not self.done:
                self.curve.add(self.step, episode.total_reward)
            if self._saved_rewards and self.recent.count == MIN_EPISODES:
                self._check_saved_rewards()
        score = self.score if self.recent.count > max(before, WINDOW - 1) else None
        if score is not None and score > self.best:
            self.best, self.best_step = score, self.step

    def ranking(self) -> Json:
        """Return what a model that is saved now is ranked by, besides its score and lesson."""
        return {GAME_CHANGES: self.game_changes, UNCHECKED_RESUMES: self.unchecked_resumes}

    def state(self) -> Json:
        """Return what a checkpoint needs, besides the step and `lesson_start`."""
        return self.ranking() | {
            "episodes": self.recent.count,
            "recent_rewards": self._saved_rewards or self.recent.totals,
            "curve": self.curve.state(),
            "has_learned": self.has_learned,
        }

    def _skip_check(self) -> None:
        self._saved_rewards = []
        self.unchecked_resumes += 1

    def _check_saved_rewards(self) -> None:
        then, now = RewardStats.of(self._saved_rewards), RewardStats.of(self.recent.totals)
        self._saved_rewards = []
        if then.exceeds(now, z=2.5):
            self.game_changes, self.has_learned = self.game_changes + 1, False
            self.curve.restart(self.step)
            for reward in self.recent.totals:
                self.curve.add(self.step, reward)
            logger.info(
                "%s earns %s, and earned %s before this resume. The game may have changed, so "
                "earlier scores no longer count towards the best model or the verdict.",
                *(self.behavior, figure(now.mean), figure(then.mean)),
            )
