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

from trainers.envs.base import GameClosed
from trainers.errors import GameError
from trainers.events import WINDOW, Episode
from trainers.policies.snapshot import Policy
from trainers.policies.teacher import Teacher
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import BehaviorState, DamagedCheckpointError, StoredCheckpoint
from trainers.runs.folder import RunFolder
from trainers.runs.retention import MIN_EPISODES
from trainers.stop import INTERRUPTED, StopRequest
from trainers.training.curriculum import Curriculum
from trainers.training.keeper import ModelKeeper
from trainers.training.learner import Learner

logger = logging.getLogger(__name__)

EXPORTED_SHARE = 0.1  # of a launch's steps, the most that its exported models then play
SECONDS_AT_END, SECONDS_AT_STOP = 60.0, 5.0  # and the longest
EARLIER_BEST_STEPS = 200_000  # the most that an earlier best model plays

Collect = Callable[[], CollectResult]


class Rescoring:
    """Plays fixed policies on the training game. Nothing learns from that, and it adds no steps."""

    def __init__(
        self,
        collector: Collector,
        learners: Mapping[str, Learner],
        curriculum: Curriculum,
        keeper: ModelKeeper,
        folder: RunFolder,
        stop: StopRequest,
    ) -> None:
        self._collector, self._learners, self._curriculum = collector, learners, curriculum
        self._keeper, self._folder, self._stop = keeper, folder, stop
        self._unchecked: dict[str, StoredCheckpoint | None] = {}  # the earlier launches' best

    def check_earlier_best(self, collect: Collect) -> None:
        """Note each behavior's best model as it appears, and check it once there is a score."""
        for name, learner in list(self._learners.items()):
            if name not in self._unchecked:
                self._unchecked[name] = self._folder.best_model(name)
            if (best := self._unchecked[name]) and learner.progress.score is not None:
                self._unchecked[name], saved = None, best.manifest.brains[name]
                if saved.spec.matches(learner.spec) and learner.progress.check_best(saved):
                    with contextlib.suppress(DamagedCheckpointError):
                        self._replay(learner, best.behavior_state(name), collect)

    def score_exported(self) -> None:
        """Replace the recent episodes by those of the exported models, if they play enough.

        Training's own figures stay under a range, since it mixes easier values into those.
        """
        reason, learners = self._stop.reason, self._learners.values()
        is_mixed = self._curriculum.training_parameters() != self._curriculum.parameters()
        steps = EXPORTED_SHARE * sum(each.step - each.progress.launch_step for each in learners)
        policies = {e.behavior: e.exported_policy() for e in learners if _can_score(e, steps)}
        if reason not in (None, INTERRUPTED) or is_mixed or not policies:
            return
        seconds = SECONDS_AT_END if all(each.done for each in learners) else SECONDS_AT_STOP
        logger.info("Saved. Scoring the model, for %g seconds at most.", seconds)
        deadline = time.monotonic() + seconds

        def is_over(collected: CollectResult) -> bool:
            is_late = time.monotonic() > deadline or self._stop.reason != reason
            return is_late or bool(collected.new_behaviors)

        with contextlib.suppress(GameClosed, GameError):  # the run is saved, and has not failed
            played = self._play(policies, WINDOW, steps, self._collector.collect, is_over)
            for name, episodes in played.items():
                if (score := self._learners[name].progress.show_exported(episodes)) is not None:
                    self._keeper.keep(self._keeper.scored(self._keeper.acting(name), score))

    def _replay(self, learner: Learner, best: BehaviorState, collect: Collect) -> None:
        """Give an earlier best model the score that it earns today."""
        name, progress, stop = learner.behavior, learner.progress, self._stop
        assert best.model
        logger.info("%s: checking its best model, of step %s.", name, f"{best.step:,}")
        deterministic = learner.settings.network_settings.deterministic
        policies = {name: Teacher(best.model, learner.spec.actions, deterministic=deterministic)}
        played = self._play(
            policies, MIN_EPISODES, EARLIER_BEST_STEPS, collect, lambda _: bool(stop.reason)
        )
        self._collector.set_policy(name, learner.policy())
        self._collector.reset()
        if not stop.reason and (score := progress.rescore_best(best, played[name])) is not None:
            self._keeper.keep_again(name, best, score)

    def _play(
        self,
        policies: Mapping[str, Policy],
        count: int,
        steps: float,
        collect: Collect,
        is_over: Callable[[CollectResult], bool],
    ) -> dict[str, list[Episode]]:
        """Play new episodes, until each policy has `count` with a score or the steps are used."""
        played: dict[str, list[Episode]] = {name: [] for name in policies}
        for name, policy in policies.items():
            self._collector.set_policy(name, policy)
        self._collector.reset()
        fewest = 0.0
        while fewest < count and steps > 0 and not is_over(collected := collect()):
            steps -= collected.decisions.total()
            fewest = math.inf
            for name, own in played.items():
                progress, wanted = self._learners[name].progress, (name, policies[name].version)
                if progress.reader:
                    progress.reader.fill_in(collected)
                own += (e for e in collected.counted.values() if (e.behavior, e.version) == wanted)
                fewest = min(fewest, len(progress.scores_of(own)))
        return played


def _can_score(learner: Learner, steps: float) -> bool:
    """Return whether enough episodes are likely to end in these steps. An ELO is never replayed."""
    progress = learner.progress
    if learner.settings.self_play or progress.score is None:
        return False
    return MIN_EPISODES * fmean(each.decisions for each in progress.recent.episodes) <= steps
