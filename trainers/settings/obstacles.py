"""Settings that are well formed, but that a behavior cannot train with."""

from collections.abc import Iterator
from typing import NamedTuple

from trainers.settings.base import Usable
from trainers.settings.behavior import BehaviorSettings

LIVE_CLONING = "the live-cloning trainer (imitation, online_bc) is retired and has no equivalent"


class Obstacle(NamedTuple):
    """A setting, by its path within the behavior, and why it stands in the way."""

    path: tuple[str, ...]
    reason: str


def obstacles(behavior: BehaviorSettings) -> list[Obstacle]:
    """List everything that keeps this behavior from training."""
    if behavior.trainer_type == "online_bc":
        return [Obstacle(("trainer_type",), LIVE_CLONING)]
    return [*_out_of_range(behavior), *_at_odds(behavior)]


def _out_of_range(behavior: BehaviorSettings) -> Iterator[Obstacle]:
    for path, marks, value in behavior.walk():
        for mark in marks:
            if isinstance(mark, Usable) and isinstance(value, int | float):
                if value < mark.least:
                    yield Obstacle(path, f"should be at least {mark.least}, found {value}")
                if value > mark.most:
                    yield Obstacle(path, f"should be at most {mark.most}, found {value}")


def _at_odds(behavior: BehaviorSettings) -> Iterator[Obstacle]:
    batch, buffer = behavior.hyperparameters.batch_size, behavior.hyperparameters.buffer_size
    if batch > buffer:
        yield Obstacle(
            ("hyperparameters", "batch_size"),
            f"should be at most buffer_size ({buffer}), found {batch}",
        )
    memory = behavior.network_settings.memory
    if memory is not None and memory.sequence_length > batch:
        yield Obstacle(
            ("network_settings", "memory", "sequence_length"),
            f"should be at most batch_size ({batch}), found {memory.sequence_length}",
        )
    if not (behavior.signals or behavior.behavioral_cloning):
        yield Obstacle(("reward_signals",), "no signal has any strength, so nothing can be learned")
    if behavior.even_checkpoints and behavior.keep_checkpoints < 1:
        yield Obstacle(
            ("keep_checkpoints",),
            f"should be at least 1 with even_checkpoints, found {behavior.keep_checkpoints}",
        )
