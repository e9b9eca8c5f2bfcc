"""Settings that are well formed, but that a behavior cannot train with."""

from collections.abc import Iterator
from typing import NamedTuple

from trainers.settings.base import ValidRange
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
    found = [*_out_of_range(behavior), *_at_odds(behavior)]
    if behavior.trainer_type == "ensemble":
        found += _beyond_an_ensemble(behavior)
    return found


def _out_of_range(behavior: BehaviorSettings) -> Iterator[Obstacle]:
    for path, marks, value in behavior.walk():
        for mark in marks:
            if isinstance(mark, ValidRange) and isinstance(value, int | float):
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
    periods = ["steps_per_update"]
    if behavior.signals.keys() - {"extrinsic"}:
        periods.append("reward_signal_steps_per_update")
    for key in periods:
        if getattr(behavior.hyperparameters, key, None) == 0:
            yield Obstacle(("hyperparameters", key), "should be more than 0")
    memory = behavior.network_settings.memory
    if memory is not None and memory.sequence_length > batch:
        yield Obstacle(
            ("network_settings", "memory", "sequence_length"),
            f"should be at most batch_size ({batch}), found {memory.sequence_length}",
        )
    cloning = behavior.behavioral_cloning
    if not (behavior.signals or (cloning and cloning.strength)):
        yield Obstacle(("reward_signals",), "no signal has any strength, so nothing can be learned")
    if behavior.even_checkpoints and behavior.keep_checkpoints < 1:
        yield Obstacle(
            ("keep_checkpoints",),
            f"should be at least 1 with even_checkpoints, found {behavior.keep_checkpoints}",
        )


def _beyond_an_ensemble(behavior: BehaviorSettings) -> Iterator[Obstacle]:
    def refused(reason: str, *path: str) -> Obstacle:
        return Obstacle(path, f"not with trainer_type ensemble, {reason}")

    own = behavior.ensemble
    if behavior.network_settings.memory:
        reason = "whose models predict from one observation, with no history"
        yield refused(reason, "network_settings", "memory")
    if behavior.self_play:
        yield refused("whose models would be wrong after each change of opponent", "self_play")
    if behavior.behavioral_cloning:
        yield refused("as it would change a policy that the models chose", "behavioral_cloning")
    for name in behavior.signals:
        if name != "extrinsic":
            yield refused("which imagines only the game's own reward", "reward_signals", name)
    if own.shared_critic:
        reason = "which takes back a policy's updates and keeps the critic's"
        yield refused(reason, "hyperparameters", "shared_critic")
    if own.store_size < (least := max(own.steps_per_round, 10 * behavior.horizon)):
        yield Obstacle(
            ("hyperparameters", "store_size"),
            f"should hold a round and ten trajectories ({least}), found {own.store_size}",
        )
