"""Having a saved model play the training game, where training's episodes do not describe it.

An exported model is newer than every policy that has played. And the best model of an earlier
launch earned its score in a game that may have been edited since.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Protocol

from trainers.envs.base import GameClosed
from trainers.episodes import WINDOW, Episode
from trainers.errors import GameError
from trainers.policies.snapshot import Policy
from trainers.policies.teacher import Teacher
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult, IsOver
from trainers.runs.checkpoints import BehaviorState, DamagedCheckpointError, StoredCheckpoint
from trainers.runs.folder import RunFolder
from trainers.runs.retention import MIN_EPISODES, judged_by
from trainers.stop import INTERRUPTED, StopRequest
from trainers.training.curriculum import Curriculum
from trainers.training.keeper import ModelKeeper
from trainers.training.learner import Learner

logger = logging.getLogger(__name__)

# The exported models play this share of the launch's steps: usually, and at most.
USUAL_SHARE, LARGEST_SHARE = 0.1, 0.5
SECONDS_AT_END, SECONDS_AT_STOP = 60.0, 5.0  # the time limit when finished, and when stopped
EARLIER_BEST_STEPS, EARLIER_BEST_SECONDS = 200_000, 300.0  # limits for an earlier best model

Collect = Callable[[], CollectResult]


class RatingCollector(Collector, Protocol):
    """The part of `SelfPlayCollector` that is needed here."""

    def rate(self, behavior: str, policy: Policy, limit: Callable[[float], IsOver]) -> float | None:
        """Return the ELO that a policy earns against the latest ones."""


class Rescoring:
    """Plays fixed policies on the training game. Nothing learns from that, and it adds no steps."""

    def __init__(
        self,
        collector: RatingCollector,
        learners: Mapping[str, Learner],
        curriculum: Curriculum,
        keeper: ModelKeeper,
        folder: RunFolder,
        stop: StopRequest,
    ) -> None:
        self._collector, self._learners, self._curriculum = collector, learners, curriculum
        self._keeper, self._folder, self._stop = keeper, folder, stop
        self.unchecked: dict[str, StoredCheckpoint] = {}  # the earlier launches' best models

    def note_earlier_best(self, behavior: str) -> None:
        """Remember a starting behavior's best model, before this launch stores any."""
        if behavior in self._learners and (best := self._folder.best_model(behavior)):
            self.unchecked[behavior] = best

    def check_earlier_best(self, behavior: str, collect: Collect) -> None:
        """Check that model against the behavior's first score, and have it play if need be."""
        learner, best = self._learners[behavior], self.unchecked.pop(behavior)
        saved = best.manifest.brains[behavior]
        if saved.spec.matches(learner.spec) and learner.progress.check_best(saved):
            with contextlib.suppress(DamagedCheckpointError):
                self._replay(learner, best.behavior_state(behavior), collect)

    def score_exported(self) -> None:
        """Replace the recent episodes by those of the exported models, if they play enough.

        Training's own figures stay under a range, since it mixes easier values into those.
        """
        reason, learners = self._stop.reason, self._learners.values()
        is_mixed = self._curriculum.training_parameters() != self._curriculum.parameters()
        trained = sum(each.step - each.progress.launch_step for each in learners)
        steps = LARGEST_SHARE * trained
        policies = {e.behavior: e.exported_policy() for e in learners if _can_score(e, steps)}
        if reason not in (None, INTERRUPTED) or is_mixed or not policies:
            return
        seconds = SECONDS_AT_END if all(each.done for each in learners) else SECONDS_AT_STOP
        self._keeper.close()  # a second Ctrl-C must cost no best model
        logger.info("Saved. Scoring the model, for %g seconds at most.", seconds)
        is_late = self._limit(steps, seconds, reason)

        def is_over(collected: CollectResult) -> bool:
            return is_late(collected) or bool(collected.new_behaviors)

        with contextlib.suppress(GameClosed, GameError):  # the run is saved, and has not failed
            played = self._play(policies, self._collector.collect, is_over, USUAL_SHARE * trained)
            for name, episodes in played.items():
                if (score := self._learners[name].progress.show_exported(episodes)) is not None:
                    self._keeper.keep(self._keeper.scored(self._keeper.acting(name), score))

    def _replay(self, learner: Learner, best: BehaviorState, collect: Collect) -> None:
        """Give an earlier best model the score that it earns today."""
        name, progress, stop = learner.behavior, learner.progress, self._stop
        assert best.model
        logger.info(
            "%s: checking its best model, of step %s, for %g seconds at most.",
            *(name, f"{best.step:,}", EARLIER_BEST_SECONDS),
        )
        deterministic = learner.settings.network_settings.deterministic
        policy = Teacher(best.model, learner.spec.actions, deterministic=deterministic)
        if learner.settings.self_play:
            self._rate_again(learner, best, policy)
            return
        played = self._play({name: policy}, collect, self._replay_limit(), spare_steps=0)
        self._collector.set_policy(name, learner.policy())
        self._collector.reset()
        if not stop.reason and (score := progress.rescore_best(best, played[name])) is not None:
            self._keeper.keep_again(name, best, score)

    def _rate_again(self, learner: Learner, best: BehaviorState, policy: Policy) -> None:
        """Give an earlier best model the ELO that it earns today, up to the one that it had."""
        name, stop, (_, earned) = learner.behavior, self._stop, judged_by(best)
        today = self._collector.rate(name, policy, self._replay_limit)
        if not stop.reason:
            learner.progress.unchecked_resumes += 1
            if today is not None and earned is not None:
                self._keeper.keep_again(name, best, min(today, earned))

    def _replay_limit(self, share: float = 1) -> IsOver:
        return self._limit(share * EARLIER_BEST_STEPS, share * EARLIER_BEST_SECONDS)

    def _limit(self, steps: float, seconds: float, reason: str | None = None) -> IsOver:
        """End play after so many steps or seconds, or at a stop for any but this reason."""
        deadline = time.monotonic() + seconds

        def is_over(collected: CollectResult) -> bool:
            nonlocal steps
            is_used, steps = steps <= 0, steps - collected.decisions.total()
            return is_used or time.monotonic() > deadline or self._stop.reason != reason

        return is_over

    def _play(
        self, policies: Mapping[str, Policy], collect: Collect, is_over: IsOver, spare_steps: float
    ) -> dict[str, list[Episode]]:
        """Play until each policy has enough scored episodes for a score, or play is over.

        For as long as `spare_steps` last, it goes on to a full window of them.
        """
        played: dict[str, list[Episode]] = {name: [] for name in policies}
        for name, policy in policies.items():
            self._collector.set_policy(name, policy)
        self._collector.reset()
        fewest = 0.0
        while fewest < (WINDOW if spare_steps > 0 else MIN_EPISODES):
            if is_over(collected := collect()):
                break
            fewest, spare_steps = math.inf, spare_steps - collected.decisions.total()
            for name, own in played.items():
                progress, wanted = self._learners[name].progress, (name, policies[name].version)
                if progress.reader:
                    progress.reader.fill_in(collected)
                own += (e for e in collected.counted.values() if (e.behavior, e.version) == wanted)
                fewest = min(fewest, len(progress.scores_of(own)))
        return played


def _can_score(learner: Learner, steps: float) -> bool:
    """Return whether enough episodes are likely to end in these steps. Self-play has an ELO."""
    progress = learner.progress
    if learner.settings.self_play or progress.score is None:
        return False
    return MIN_EPISODES * fmean(each.decisions for each in progress.recent.episodes) <= steps
