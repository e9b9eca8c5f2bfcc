"""Whether a saved behavior still fits the game and the settings."""

import logging

from trainers.errors import ChangedNetworkError
from trainers.networks.transfer import SENSOR, Transfer
from trainers.plugins import TrainerPlugin
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

# What an older checkpoint means by leaving these out.
_OLDEST: Json = {"trainer_type": "ppo", "critic_only": [], "critic": "plain"}
_START_AFRESH = "To keep the weights that still fit, start a new run with --initialize-from."


def describe_network(spec: BehaviorSpec, settings: BehaviorSettings) -> Json:
    """List the settings without which this behavior's weights would mean something else."""
    return settings.network_settings.describe(spec) | {
        "shared_critic": getattr(settings.hyperparameters, "shared_critic", False),
        "trainer_type": settings.trainer_type,
        "critic": "distributional" if settings.auto and settings.trainer_type == "sac" else "plain",
    }


def warn_of_new_critic(behavior: str, saved: BehaviorState, settings: BehaviorSettings) -> None:
    """Warn if `auto` was turned on or off, as its critic predicts returns in another unit."""
    if bool(saved.values.get("auto")) != settings.auto:
        state = "on" if settings.auto else "off"
        logger.warning("%s: auto is now %s, so its critic has to learn again.", behavior, state)


def described_policy(saved: BehaviorState) -> tuple[NetworkSettings, bool]:
    """Return the settings of a saved policy, and whether it is squashed. It imports no plug-in."""
    network = _OLDEST | saved.values["network"]
    built_in = TrainerPlugin.built_ins().get(network["trainer_type"])
    squashed = built_in.squashes_actions if built_in else saved.values["squashed"]
    return NetworkSettings.from_description(network), squashed


def changes(saved: BehaviorState, spec: BehaviorSpec, settings: BehaviorSettings) -> list[str]:
    """Describe each setting in which a saved network differs from the one that would be built."""
    was, now = _OLDEST | saved.values["network"], describe_network(spec, settings)
    changed = [key for key in was if key in now and was[key] != now[key]]
    return [f"{key} was {was[key]} and is now {now[key]}" for key in changed]


def describe_transfer(result: Transfer, spec: BehaviorSpec) -> str:
    """Say which parts of a network did not keep all their weights, by sensor and by role."""

    def part(array: str) -> str:
        sensor = SENSOR.search(array)
        if sensor and int(sensor[1]) < len(spec.observations):
            name = spec.observations[int(sensor[1])].name
            return f"the sensor {name!r}" if name else f"sensor {sensor[1]}"
        if not array.startswith("actor/"):
            return "the critic"
        return "the actions" if "/head/" in array else "the policy's hidden layers"

    def parts(arrays: list[str]) -> str:
        return f"the weights for {', '.join(dict.fromkeys(map(part, arrays)))}"

    clauses = []
    if result.widened:
        clauses.append(f"kept in part, as the size changed: {parts(result.widened)}")
    if result.fresh:
        clauses.append(f"to be learned afresh: {parts(result.fresh)}")
    if result.kept:
        clauses.append("all other weights are kept" if clauses else "all weights are kept")
    return "; ".join(clauses)


def check_resumable(
    behavior: str, saved: BehaviorState, spec: BehaviorSpec, settings: BehaviorSettings
) -> None:
    """Raise `ModelError`, naming the difference, unless the saved behavior can resume."""
    if not saved.spec.matches(spec):
        lines = [f"saved with {saved.spec}", f"the game now has {spec}"]
    else:
        lines = changes(saved, spec, settings)
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise ChangedNetworkError(
            f"Cannot resume {behavior!r}, whose network no longer fits:{listed}\n{_START_AFRESH}"
        )
