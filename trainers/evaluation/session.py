"""Playing a game without learning. Nothing here imports TensorFlow or writes to a run."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from trainers.envs.base import Environment, GameClosed
from trainers.errors import GameError, ModelError
from trainers.evaluation.scoring import Score, WinRate, play_matches, score_behaviors
from trainers.evaluation.watchdog import Watchdog
from trainers.events import BrainStarted, Observer, Played
from trainers.policies.model import ModelPolicy
from trainers.rollout.collector import Collector, LocalCollector
from trainers.rollout.results import CollectResult
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum

Models = Mapping[str, ModelPolicy]


class MissingModelError(ModelError):
    """The game has a behavior for which no model was given."""


def play_models(
    collector: Collector,
    models: Mapping[str, ModelPolicy],
    curriculum: Curriculum,
    emit: Observer,
    stop: StopRequest,
) -> Iterator[CollectResult]:
    """Yield each collector step until stopped. The game must have the curriculum's parameters."""
    steps: Counter[str] = Counter()
    try:
        while not stop.reason:
            collected = collector.collect()
            for behavior, spec, *_ in collected.new_behaviors:
                if behavior not in models:
                    raise MissingModelError(
                        f"There is no saved model for the behavior {behavior!r}, only for "
                        f"{', '.join(map(repr, models))}. Train it, or give it one with --model."
                    ).suggest("With your own FILE", f"--model={behavior}=FILE.onnx")
                models[behavior].check_fits(behavior, spec)
                collector.add_behavior(behavior, spec, models[behavior])
                steps[behavior] = 0
                emit(BrainStarted(behavior, spec, 0, None))
            episodes = list(collected.finished.values())
            for episode in episodes:
                steps[episode.behavior] += episode.decisions
            seconds = {**collector.seconds, "learning": 0.0, "saving": 0.0}
            emit(Played(dict(steps), episodes, collected.statistics, seconds, curriculum.gates))
            yield collected
    except GameClosed as closed:
        stop.request(str(closed) or "the game was closed")
    collector.report_bad_values()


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
