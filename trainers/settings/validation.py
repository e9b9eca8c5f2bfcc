"""Settings that are well formed, but that a behavior cannot train with."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from trainers.plugins import TrainerPlugin
from trainers.settings.base import ValidRange
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import MAX_BATCH

LIVE_CLONING = "the live-cloning trainer (imitation, online_bc) is retired and has no equivalent"


class InvalidSetting(NamedTuple):
    """A setting, by its path within the behavior, and why it cannot be trained with."""

    path: tuple[str, ...]
    reason: str


def invalid_settings(behavior: BehaviorSettings) -> list[InvalidSetting]:
    """List everything that keeps this behavior from training."""
    if behavior.is_unchecked:
        return []
    with TrainerPlugin.wrap_errors(behavior.trainer_type, "cannot check its settings"):
        check = behavior.trainer.check
        declared = [*_unusable(behavior), *(check(behavior) if check else ())]
    if refusal := [each for each in declared if each.path == ("trainer_type",)]:
        return refusal  # the trainer itself is refused, so its other settings do not matter
    return [*_out_of_range(behavior), *_conflicts(behavior), *declared]


def _out_of_range(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    for path, marks, value in behavior.walk():
        for mark in marks:
            if isinstance(mark, ValidRange) and isinstance(value, int | float):
                if value < mark.least:
                    yield InvalidSetting(path, f"should be at least {mark.least}, found {value}")
                if value > mark.most:
                    yield InvalidSetting(path, f"should be at most {mark.most}, found {value}")


def _conflicts(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    own, network = behavior.hyperparameters, behavior.network_settings
    batch, buffer = own.batch_size, own.buffer_size
    if behavior.auto:  # it fits its own choices to what is given
        buffer = own.given().get("buffer_size", MAX_BATCH)
        batch = own.given().get("batch_size", buffer)
    if behavior.auto and not behavior.trainer.choose:
        reason = f"auto is for trainer_type ppo, poca or sac, found {behavior.trainer_type}"
        yield InvalidSetting(("hyperparameters",), reason)
    if batch > buffer:
        reason = f"should be at most buffer_size ({buffer}), found {batch}"
        yield InvalidSetting(("hyperparameters", "batch_size"), reason)
    if network.memory and network.sequence_length > batch:
        reason = f"should be at most batch_size ({batch}), found {network.sequence_length}"
        yield InvalidSetting(("network_settings", "memory", "sequence_length"), reason)
    if network.critic_only and getattr(own, "shared_critic", False):
        reason = "needs a critic with a network of its own. Set shared_critic to false"
        yield InvalidSetting(("network_settings", "critic_only"), reason)
    for name, signal in behavior.signals.items():
        if signal.network_settings.critic_only:
            reason = "belongs in the behavior's own network_settings"
            yield InvalidSetting(
                ("reward_signals", name, "network_settings", "critic_only"), reason
            )
    cloning = behavior.behavioral_cloning
    if not (behavior.signals or (cloning and cloning.strength)):
        reason = "no signal has any strength, so nothing can be learned"
        yield InvalidSetting(("reward_signals",), reason)
    if behavior.even_checkpoints and behavior.keep_checkpoints < 1:
        reason = f"should be at least 1 with even_checkpoints, found {behavior.keep_checkpoints}"
        yield InvalidSetting(("keep_checkpoints",), reason)


def _unusable(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    """Yield the settings that are on, although the trainer declares that it cannot use them."""
    for dotted, why in behavior.trainer.cannot_use.items():
        reason = f"not with trainer_type {behavior.trainer_type}, {why}"
        if dotted == "reward_signals":
            others = (name for name in behavior.signals if name != "extrinsic")
            yield from (InvalidSetting((dotted, name), reason) for name in others)
        elif attrgetter(dotted)(behavior):
            yield InvalidSetting(tuple(dotted.split(".")), reason)
