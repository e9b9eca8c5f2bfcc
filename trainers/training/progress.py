"""How far a behavior has come. Stopping, model keeping, verdicts and the console all read this."""

import logging
import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from trainers.confidence import RewardStats
from trainers.console.wording import figure
from trainers.episodes import WINDOW, Episode, RecentRewards
from trainers.events import Evaluated
from trainers.runs.checkpoints import BehaviorState, Json, SavedBehavior
from trainers.runs.retention import (
    GAME_CHANGES,
    MIN_EPISODES,
    ONE_SIDED,
    SUCCESS,
    UNCHECKED_RESUMES,
    UNPLAYED,
    judged_by,
)
from trainers.settings.behavior import BehaviorSettings, Success
from trainers.settings.span import Span
from trainers.specs import RunPosition
from trainers.training.curve import RewardCurve
from trainers.training.success import SuccessReader

logger = logging.getLogger(__name__)

ENDING, FINISHED = "ending", "finished"  # among a saved behavior's values
ELO_FALL = 50  # a trained policy's rating wanders, so only a large fall counts


def _resumes(values: Json) -> tuple[int, int]:
    return values.get(GAME_CHANGES, 0), values.get(UNCHECKED_RESUMES, 0)


def _falls_short(scores: Sequence[float], earlier: float, z: float) -> bool:
    """Return whether scores are clearly below the mean of an earlier window."""
    now = RewardStats.of(scores)
    return now._replace(episodes=WINDOW, mean=earlier).exceeds(now, z)


class Progress:
    """One behavior's steps, and its results in the current lesson.

    Its *score* is what it is judged by, and more is better: its `success` once the game has
    reported that, or else its ELO in self-play, or else its reward.

    The game may have been edited since the last launch, so a resume starts `recent` afresh and
    compares its first episodes with the saved ones. If they earn clearly less, that counts in
    `game_changes`; if they cannot be compared, in `unchecked_resumes`. Models are ranked by both.
    An ELO needs no such check, since it compares a run's policies with each other and carries over.

    A `one_sided` behavior meets only other behaviors, as a goalie meets strikers. Its ELO includes
    its side's advantage and its rivals' learning, so it ranks no models and gives no verdict.
    """

    def __init__(
        self,
        behavior: str,
        settings: BehaviorSettings,
        agents: int = 1,
        saved: BehaviorState | None = None,
        taught: bool = False,
        before_growth: float | None = None,  # the reward before the game gained inputs or actions
    ) -> None:
        """A behavior is `taught` if it began with another's weights or with demonstrations."""
        self.behavior, self.settings, self.agents, self.taught = behavior, settings, agents, taught
        self.step, self.lesson_start = (saved.step, saved.stage) if saved else (0, 0)
        self.recent = RecentRewards()
        self._before_growth = None if settings.self_play else before_growth
        start_episodes = max(MIN_EPISODES, 2 * agents)
        self.curve = RewardCurve(self.step, start_episodes)  # of the score
        self.reward_curve = RewardCurve(self.step, start_episodes)  # only beside an `aim`
        self.aim: Success | None = None  # `settings.success`, once an episode has had a value
        self.rating: float | None = None  # in self-play
        self.best, self.best_step = -math.inf, self.step  # of `score`, over full windows
        # For each policy version that `count` has just met, the score of the one before it.
        self.scores_before: dict[int, float | None] = {}
        self.evaluation: Json | None = None  # the parameters under which it is being evaluated
        self.solved: Evaluated | None = None  # the evaluation that met `stop_reward`
        # Under `max_steps: auto`, `Stopping` sets these. Resuming a finished run resets them.
        self.span, self.why_annealed = Span.of(settings), ""
        self.furthest_lesson = 0  # the sum of all parameters' lesson numbers
        self.patient_since = self.step
        self._version, self.launch_step = -1, self.step

        values = saved.values if saved else {}
        self.has_learned: bool = values.get("has_learned", bool(self.step))  # in an earlier lesson
        self.game_changes, self.unchecked_resumes = _resumes(values)
        self.one_sided = bool(settings.self_play and values.get(ONE_SIDED))
        self._saved_rewards: list[float] = values.get("recent_rewards", [])
        aim, was = settings.success, values.get(SUCCESS, {})
        if aim and was.get("aim") == dict(aim):
            self.aim = aim
            self.reward_curve.restore(values["reward_curve"])
        is_sum = bool(self.aim and was["is_sum"])
        self.reader = SuccessReader(behavior, aim.statistic, is_sum) if aim else None
        if (
            "curve" in values
            and self.aim == aim
            and values.get("measure", "reward") == self.measure
        ):
            self.curve.restore(values["curve"])
            if settings.max_steps == "auto" and ENDING in values and not values.get(FINISHED):
                span, self.why_annealed, self.furthest_lesson, self.patient_since = values[ENDING]
                self.span = Span(*span)
        if self.measure == "ELO":
            self._saved_rewards = []
        elif saved and (settings.self_play or len(self._saved_rewards) < MIN_EPISODES):
            self._skip_check()
        if saved and before_growth is not None:
            self.learn_on()

    @property
    def share(self) -> float:
        """The share of the planned steps that has been taken."""
        return self.step / self.settings.planned_steps

    @property
    def done(self) -> bool:
        """Whether the behavior has no training left."""
        return self.span.is_done(self.step)

    @property
    def position(self) -> RunPosition:
        """What the trainer is told of the run."""
        return RunPosition(self.span.remaining(self.step), self.lesson_start + self.game_changes)

    @property
    def from_random(self) -> bool:
        """Whether the curve began with random play."""
        return not (self.taught or self.curve.first_step)

    @property
    def reward(self) -> float | None:
        """The recent mean reward. Early in a resume, it is still the saved one."""
        rewards = self._saved_rewards or self.recent.totals
        return RewardStats.of(rewards).mean if rewards else None

    @property
    def measure(self) -> str:
        """The name of what the score is made from."""
        return self.aim.statistic if self.aim else "ELO" if self.settings.self_play else "reward"

    @property
    def has_one_sided_score(self) -> bool:
        """Whether the score is an ELO that cannot tell skill from side."""
        return self.one_sided and not self.aim

    @property
    def sign(self) -> int:
        """The factor between the score and the figure that users see."""
        return self.aim.sign if self.aim else 1

    @property
    def scores(self) -> list[float]:
        """The recent episodes' scores, or their rewards if the ELO is the score."""
        if self.aim:
            return [self.aim.sign * value for value in self.recent.successes]
        return self.recent.totals

    def scores_of(self, episodes: Iterable[Episode]) -> list[float]:
        """Return the same of any episodes."""
        if self.aim:
            return [self.aim.sign * each.success for each in episodes if each.success is not None]
        return [each.total_reward for each in episodes]

    @property
    def score(self) -> float | None:
        """What models are compared by, once it has some weight."""
        if len(scores := self.scores) < MIN_EPISODES:
            return None
        return fmean(scores) if self.aim or self.rating is None else self.rating

    @property
    def has_full_window(self) -> bool:
        """Whether the score is of `WINDOW` episodes."""
        return (len(self.recent.successes) if self.aim else self.recent.count) >= WINDOW

    def meets_target(self, score: float | None) -> bool:
        """Return whether a score meets `stop_reward`. With a `success`, no reward does."""
        target = self.settings.stop_reward
        if target is None or score is None or self.aim != self.settings.success:
            return False
        return score >= self.sign * target

    def learn_on(self) -> None:
        """Under `max_steps: auto`, call off any annealing and start the patience afresh."""
        if self.settings.max_steps == "auto" and not self.done:
            self.span, self.why_annealed, self.patient_since = Span(), "", self.step

    def enter_lesson(self, lesson_start: int) -> None:
        """Start afresh if the current lesson, which began at this stage, is a new one."""
        if lesson_start == self.lesson_start:
            return
        self.lesson_start = lesson_start
        if self.step == self.launch_step:  # a resume was given other lessons
            self.furthest_lesson = 0
            self.learn_on()
        if self.step:  # a lesson that was passed too quickly for a trend counts as learned
            self.has_learned |= not (trend := self.curve.trend()) or trend.improved
        self.recent.clear()
        self._before_growth = None
        self._restart_curves()
        if self._saved_rewards:
            self._skip_check()

    def count(self, episodes: Iterable[Episode], rating: float | None = None) -> None:
        """Take episodes in the order in which they began. Those of earlier lessons are left out."""
        self.rating, self.scores_before, before = rating, {}, self.recent.count
        for episode in episodes:
            if episode.stage < self.lesson_start:
                continue
            if episode.success is not None and not self.aim:
                self.aim = self.settings.success
                self._restart_curves(self.curve.first_step)
                self.learn_on()
            if episode.version > self._version:
                self.scores_before[episode.version] = self._policy_score()
                self._version = episode.version
            self.recent.add(episode)
            if not self.done:
                self._add_to_curves(episode)
            if self._saved_rewards and self.recent.count == MIN_EPISODES:
                self._check_saved_rewards()
            if self._before_growth is not None and self.recent.count == MIN_EPISODES:
                self._check_growth(self._before_growth)
        score = self.score if self.recent.count > before and self.has_full_window else None
        if score is not None and score > self.best:
            self.best, self.best_step = score, self.step

    def show_exported(self, episodes: Sequence[Episode]) -> float | None:
        """Make the exported model's episodes the recent ones, if enough, and return their score."""
        if len(self.scores_of(episodes)) < MIN_EPISODES:
            return None
        self.recent.clear()
        for episode in episodes:
            self.recent.add(episode)
        self.recent.of_exported = True
        return self.score

    def check_best(self, best: SavedBehavior) -> bool:
        """Return whether an earlier launch's best model must play, to show what it earns today.

        A resume plays the checkpoint's policy, which shows nothing of a much better one: one from
        before a collapse, or from after the last checkpoint of a killed launch. If it cannot be
        played to that end, this launch's scores outrank it.
        """
        measure, score = judged_by(best)
        if score is None:
            return False
        varies = bool(self.settings.self_play and self.aim)  # a success depends on the opponent
        # A killed launch may have saved the model with higher counts than its last checkpoint has.
        if _resumes(best.values) >= _resumes(self.ranking()):
            self.game_changes, self.unchecked_resumes = _resumes(best.values)
            self.unchecked_resumes += varies or best.stage > self.lesson_start
        is_comparable = measure == (dict(self.aim) if self.aim else self.measure)
        if varies or self.one_sided or best.stage != self.lesson_start or not is_comparable:
            return False
        if self.rating is None:
            return _falls_short(self.scores, score, z=4)
        return score > self.rating + ELO_FALL

    def rescore_best(self, best: BehaviorState, episodes: Sequence[Episode]) -> float | None:
        """Judge that model by the episodes that it has played. Return any score to keep it with.

        If it earns what it did, it is still the best. If not, no earlier score counts any more.
        """
        (_, earned), today = judged_by(best), self.scores_of(episodes)
        assert earned is not None
        if len(today) < MIN_EPISODES:
            self.unchecked_resumes += 1
            return None
        if not _falls_short(today, earned, z=3):
            return None if _resumes(best.values) == _resumes(self.ranking()) else earned
        self.unchecked_resumes += 1
        if (trend := self.curve.trend()) and trend.has_collapsed_to(RewardStats.of(today)):
            self._restart_curves()  # or the verdict would recommend that model
        logger.info(
            "%s's best model scores %s, and scored %s at step %s. The game may have changed since, "
            "so only today's score counts.",
            *(self.behavior, figure(self.sign * fmean(today)), figure(self.sign * earned)),
            f"{best.step:,}",
        )
        return fmean(today)

    def ranking(self) -> Json:
        """Return what a model that is saved now is ranked by, besides its score and lesson."""
        resumes = {GAME_CHANGES: self.game_changes, UNCHECKED_RESUMES: self.unchecked_resumes}
        return resumes | ({ONE_SIDED: True} if self.one_sided else {})

    def success_state(self, score: float | None) -> Json:
        """Return what a model with this score is ranked by, if the score is of its success."""
        if not (self.aim and self.reader):
            return {}
        return {SUCCESS: {"aim": dict(self.aim), "score": score, "is_sum": self.reader.is_sum}}

    def state(self) -> Json:
        """Return what a checkpoint needs, besides the step and `lesson_start`."""
        span = [each for each in self.span if math.isfinite(each)]  # JSON has no infinity
        ending = [span, self.why_annealed, self.furthest_lesson, self.patient_since]
        return {
            **({ENDING: ending} if self.settings.max_steps == "auto" else {}),
            **self.ranking(),
            **self.success_state(self.score),
            UNPLAYED: True,
            "measure": self.measure,
            "reward_curve": self.reward_curve.state(),
            "episodes": self.recent.count,
            "recent_rewards": self._saved_rewards or self.recent.totals,
            "curve": self.curve.state(),
            "has_learned": self.has_learned,
        }

    def _policy_score(self) -> float | None:
        """Return `score`, moved to within two standard errors of the latest policy's own episodes.

        Earlier policies played the rest of the window. A few lucky episodes raise no score.
        """
        score = self.score
        own = self.scores_of(e for e in self.recent.episodes if e.version == self._version)
        if score is None or not own or self.measure == "ELO":
            return score
        margin = 2 * RewardStats.of(self.scores).std / math.sqrt(len(own))
        least = fmean(own) - margin if len(own) >= MIN_EPISODES else -math.inf
        return min(max(score, least), fmean(own) + margin)

    def _restart_curves(self, first_step: int | None = None) -> None:
        for curve in self.curve, self.reward_curve:
            curve.restart(self.step if first_step is None else first_step)
        self.best, self.best_step = -math.inf, self.step

    def _add_to_curves(self, episode: Episode) -> None:
        if not self.aim:
            self.curve.add(self.step, episode.total_reward if self.rating is None else self.rating)
        elif episode.success is not None:
            self.curve.add(self.step, self.aim.sign * episode.success)
            self.reward_curve.add(self.step, episode.total_reward)

    def _skip_check(self) -> None:
        self._saved_rewards = []
        self.unchecked_resumes += 1

    def _check_growth(self, earned: float) -> None:
        """Warn if the skill is lost. Trying out new actions may cost a little."""
        if _falls_short(self.recent.totals, earned - 0.1 * abs(earned), z=2):
            logger.warning(
                "%s earns %s, and earned %s before the game gained observations or actions. Check "
                "that each was added at the end of its sensor or branch: one that comes earlier "
                "moves the others, which then have to be learned again.",
                *(self.behavior, figure(self.recent.mean), figure(earned)),
            )

    def _check_saved_rewards(self) -> None:
        then, now = RewardStats.of(self._saved_rewards), RewardStats.of(self.recent.totals)
        self._saved_rewards = []
        if then.exceeds(now, z=2.5):
            self.game_changes, self.has_learned = self.game_changes + 1, False
            self.learn_on()
            self._restart_curves()
            for episode in self.recent.episodes:
                self._add_to_curves(episode)
            logger.info(
                "%s earns %s, and earned %s before this resume. The game may have changed, so "
                "earlier scores no longer count towards the best model or the verdict.",
                *(self.behavior, figure(now.mean), figure(then.mean)),
            )
