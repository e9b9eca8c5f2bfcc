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
    batch, buffer = behavior.hyperparameters.batch_size, behavior.hyperparameters.buffer_size
    if behavior.auto:  # it fits its own choices to what is given
        given = behavior.hyperparameters.given()
        buffer = given.get("buffer_size", MAX_BATCH)
        batch = given.get("batch_size", buffer)
    if behavior.auto and not behavior.trainer.choose:
        reason = f"auto is for trainer_type ppo, poca or sac, found {behavior.trainer_type}"
        yield InvalidSetting(("hyperparameters",), reason)
    if batch > buffer:
        yield InvalidSetting(
            ("hyperparameters", "batch_size"),
            f"should be at most buffer_size ({buffer}), found {batch}",
        )
    memory = behavior.network_settings.memory
    if memory is not None and memory.sequence_length > batch:
        yield InvalidSetting(
            ("network_settings", "memory", "sequence_length"),
            f"should be at most batch_size ({batch}), found {memory.sequence_length}",
        )
    if behavior.network_settings.critic_only and getattr(
        behavior.hyperparameters, "shared_critic", False
    ):
        yield InvalidSetting(
            ("network_settings", "critic_only"),
            "needs a critic with a network of its own. Set shared_critic to false",
        )
    for name, signal in behavior.signals.items():
        if signal.network_settings.critic_only:
            yield InvalidSetting(
                ("reward_signals", name, "network_settings", "critic_only"),
                "belongs in the behavior's own network_settings",
            )
    cloning = behavior.behavioral_cloning
    if not (behavior.signals or (cloning and cloning.strength)):
        yield InvalidSetting(
            ("reward_signals",), "no signal has any strength, so nothing can be learned"
        )
    if behavior.even_checkpoints and behavior.keep_checkpoints < 1:
        yield InvalidSetting(
            ("keep_checkpoints",),
            f"should be at least 1 with even_checkpoints, found {behavior.keep_checkpoints}",
        )


def _unusable(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    """Yield the settings that are on, although the trainer declares that it cannot use them."""
    for dotted, reason in behavior.trainer.cannot_use.items():
        if dotted == "reward_signals":
            paths = [[dotted, name] for name in behavior.signals if name != "extrinsic"]
        else:
            paths = [dotted.split(".")] if attrgetter(dotted)(behavior) else []
        for path in paths:
            yield InvalidSetting(
                tuple(path), f"not with trainer_type {behavior.trainer_type}, {reason}"
            )
