"""Scoring one set of models after another, on a game that stays open."""

from collections.abc import Collection, Iterator, Mapping

from trainers.envs.base import Environment
from trainers.errors import GameError
from trainers.evaluation.match import WinRate, play_matches
from trainers.evaluation.playback import play_models
from trainers.evaluation.scoring import Score, score_behaviors
from trainers.evaluation.watchdog import Watchdog
from trainers.policies.model import ModelPolicy
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum

Models = Mapping[str, ModelPolicy]


class ScoringSession:
    """Every score begins with new episodes, in the curriculum's current lessons.

    A stop, or the game's closing, raises `GameError`, so no score is ever partial.
    """

    def __init__(
        self, game: Environment, curriculum: Curriculum, timeout: float, stop: StopRequest
    ) -> None:
        self._game, self._curriculum, self._timeout, self._stop = game, curriculum, timeout, stop
        game.set_parameters(curriculum.parameters())

    def score(self, models: Models, behaviors: Collection[str], episodes: int) -> dict[str, Score]:
        """Score these behaviors, while any others play along."""
        steps, _, watchdog = self._begin(models)
        return score_behaviors(steps, behaviors, episodes, self._timeout, watchdog)

    def match(self, ours: Models, theirs: Models, matches: int) -> WinRate:
        """Play our models against theirs."""
        steps, collector, watchdog = self._begin(ours)
        return play_matches(steps, collector, ours, theirs, matches, watchdog)

    def _begin(self, models: Models) -> tuple[Iterator[CollectResult], LocalCollector, Watchdog]:
        self._game.reset()
        collector = LocalCollector(self._game)

        def steps() -> Iterator[CollectResult]:
            yield from play_models(collector, models, self._curriculum, lambda _: None, self._stop)
            raise GameError(f"Scoring was cut short: {self._stop.reason}.")

        return steps(), collector, Watchdog(collector, self._timeout)
