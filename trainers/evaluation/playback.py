"""Playing saved models. Nothing here imports TensorFlow or writes to a run."""

from collections import Counter
from collections.abc import Iterator, Mapping

from trainers.envs.base import GameClosed
from trainers.errors import ModelError
from trainers.events import BrainStarted, Observer, Played
from trainers.policies.model import ModelPolicy
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum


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
