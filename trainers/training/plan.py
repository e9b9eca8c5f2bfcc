"""The settings that a behavior trains with, from what the user gave, the game and its origin.

`plan_behavior` reads no file and builds nothing. Of these layers, a later one wins:

1. The defaults.
2. Under `auto`, what it chooses for this game, in `trainers/settings/auto.py`.
3. Under `auto`, what it chose before a resume, and the shape of any saved weights.
4. The keys that the user gave.
5. The shape of an imported model.
"""

from typing import NamedTuple

from pydantic import ValidationError

from trainers.errors import ChangedNetworkError, ModelError
from trainers.networks.transfer import has_grown, match_sensors
from trainers.plugins import TrainerPlugin
from trainers.policies.teacher import is_distilling
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.settings.auto import Choices, Circumstances, apply_choices, choose_trainer
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ENCODERS, NetworkSettings
from trainers.settings.validation import InvalidSetting, invalid_settings
from trainers.specs import BehaviorSpec
from trainers.training.origin import FRESH, Origin

SHAPE = "imported_shape"  # in a checkpoint's values, since no config says it
SEQUENCE_LENGTH = 32  # for a model with memory, where the config has none

# What an older checkpoint means by leaving these out.
_OLDEST: Json = {"trainer_type": "ppo", "critic_only": [], "critic": "plain"}
_WEIGHTS_NEED = "normalize", "activation", "scale_actions", "vis_encode_type"
# What a resume chooses again. `epsilon` belongs to the loss, which was another in version 0.2.0.
# The rest follow from other keys, which the resume may have changed.
_CHOSEN_AGAIN = {
    "epsilon",
    "trainer_type",
    "reason",
    "steps_per_update",
    "reward_signal_steps_per_update",
}


class BehaviorPlan(NamedTuple):
    """A behavior's settings, with the two parts of them that its checkpoints must remember."""

    settings: BehaviorSettings
    choices: Choices  # what `auto` filled in
    shape: Json  # what an imported model gave


def plan_behavior(
    behavior: str, given: BehaviorSettings, game: Circumstances, origin: Origin = FRESH
) -> BehaviorPlan:
    """Layer a behavior's settings. Raises `ModelError` if they do not fit its origin."""
    shape = _imported_shape(origin, given.network_settings)
    settings = _with_shape(behavior, given, shape) if shape else given
    trainer: Choices = {}
    if settings.trainer_type == "auto":
        settings, trainer = _with_trainer(settings, game, origin.state)
    choices: Choices = {}
    if settings.auto:
        settings, choices = _with_choices(settings, game, origin)
    if origin.resumed:
        _check_resumable(behavior, origin.resumed, game.spec, settings)
    return BehaviorPlan(settings, trainer | choices, shape)


def _imported_shape(origin: Origin, network: NetworkSettings) -> Json:
    """Return a model's shape. A run that starts from an imported one may give its own keys."""
    shape: Json = origin.state.values.get(SHAPE, {}) if origin.state else origin.shape
    if origin.kind != "run":
        return shape
    given = {"memory_size" if key == "memory" else key for key in network.given()}
    return {key: value for key, value in shape.items() if key not in given}


def _with_shape(behavior: str, settings: BehaviorSettings, shape: Json) -> BehaviorSettings:
    """Give the settings' network a model's shape, whatever the config says."""
    network, own = settings.network_settings, dict(shape)
    length = min(SEQUENCE_LENGTH, settings.hyperparameters.batch_size)
    memory = dict(network.memory or {"sequence_length": length})
    if (size := own.pop("memory_size", None)) is not None:
        own["memory"] = memory | {"memory_size": size} if size else None
    if "vis_encode_type" in own:
        own["encoder_settings"] = None
    try:
        shaped = NetworkSettings.model_validate(network.given() | own)
        settings = settings.model_copy(update={"network_settings": shaped})
        problems = invalid_settings(settings)
    except ValidationError as error:
        problems = [
            InvalidSetting(tuple(map(str, each["loc"])), each["msg"]) for each in error.errors()
        ]
    if problems:
        lines = "".join(f"\n  {'.'.join(path)}: {reason}" for path, reason in problems)
        raise ModelError(f"{behavior!r} cannot train with its model's network:{lines}")
    return settings


def _with_trainer(
    settings: BehaviorSettings, game: Circumstances, source: BehaviorState | None
) -> tuple[BehaviorSettings, Choices]:
    """Replace `trainer_type: auto` by the trainer that suits the game, or that made the weights."""
    name, reason = choose_trainer(settings, game)
    had = _saved_network(source)["trainer_type"] if source else name
    if had != name and had in ("ppo", "poca", "sac"):
        name, reason = had, "its saved weights are from that trainer"
    own = TrainerPlugin.find(name).settings.model_validate({"auto": True})
    settings = settings.model_copy(update={"trainer_type": name, "hyperparameters": own})
    return settings, {"trainer_type": name, "reason": reason}


def _with_choices(
    settings: BehaviorSettings, game: Circumstances, origin: Origin
) -> tuple[BehaviorSettings, Choices]:
    """Fill in what the user left out. New choices are made to fit those that are kept."""
    if (choose := settings.trainer.choose) is None:
        return settings, {}
    shape = _saved_shape(origin.state, settings) if origin.state else {}
    if origin.kind == "model" and settings.trainer_type == "ppo":
        # Its critic warms up alone, which must leave the imported policy as it is.
        shape["hyperparameters"] = {"shared_critic": False}
    earlier = _earlier_choices(origin.resumed, settings) if origin.resumed else {}
    shaped, _ = apply_choices(apply_choices(settings, shape)[0], earlier)
    with TrainerPlugin.wrap_errors(settings.trainer_type, "cannot choose its settings"):
        choices = choose(shaped, game)
    for kept in earlier, shape:
        for key, value in kept.items():
            choices[key] = choices.get(key, {}) | value if isinstance(value, dict) else value
    return apply_choices(settings, choices)


def _saved_shape(source: BehaviorState, settings: BehaviorSettings) -> Choices:
    network = source.values["network"]
    shape, widths = (
        {key: network[key] for key in _WEIGHTS_NEED if key in network},
        network["hidden_units"],
    )
    shape["hidden_units"] = widths if len(set(widths)) > 1 else widths[0]
    if shape.get("vis_encode_type", "simple") not in ENCODERS:  # only a config names a plug-in
        del shape["vis_encode_type"]
    choices: Choices = {"network_settings": shape | {"num_layers": len(widths)}}
    if _saved_network(source)["trainer_type"] == settings.trainer_type == "ppo":
        shared = network.get("shared_critic", False) and not settings.network_settings.critic_only
        choices["hyperparameters"] = {"shared_critic": shared}
    return choices


def _earlier_choices(resumed: BehaviorState, settings: BehaviorSettings) -> Choices:
    """Return a checkpoint's choices, but for those that no longer fit what the user gives.

    A `batch_size` that the user has raised above the chosen `buffer_size`, for one, frees that.
    """
    kept, given = resumed.values.get("auto", {}), settings.hyperparameters.given()
    chosen = kept.get("hyperparameters", {})
    dropped = _CHOSEN_AGAIN | ({"replay_ratio"} if "steps_per_update" in given else set())
    batch, buffer = ((chosen | given).get(key, 0) for key in ("batch_size", "buffer_size"))
    if not settings.network_settings.sequence_length <= batch <= buffer:
        dropped |= {"batch_size", "buffer_size", "time_horizon"}
    chosen = {key: value for key, value in chosen.items() if key not in dropped}
    return {key: kept[key] for key in kept if key not in dropped} | {"hyperparameters": chosen}


def describe_network(spec: BehaviorSpec, settings: BehaviorSettings) -> Json:
    """List the settings without which this behavior's weights would mean something else."""
    return settings.network_settings.describe(spec) | {
        "shared_critic": getattr(settings.hyperparameters, "shared_critic", False),
        "trainer_type": settings.trainer_type,
        "critic": "distributional" if settings.auto and settings.trainer_type == "sac" else "plain",
    }


def described_policy(saved: BehaviorState) -> tuple[NetworkSettings, bool]:
    """Return the settings of a saved policy, and whether it is squashed. It imports no plug-in."""
    network = _saved_network(saved)
    built_in = TrainerPlugin.built_ins().get(network["trainer_type"])
    squashed = built_in.squashes_actions if built_in else saved.values["squashed"]
    return NetworkSettings.from_description(network), squashed


def network_changes(
    saved: BehaviorState, spec: BehaviorSpec, settings: BehaviorSettings
) -> list[str]:
    """Describe each setting in which a saved network differs from the one that would be built."""
    was, now = _saved_network(saved), describe_network(spec, settings)
    if not saved.spec.matches(spec):  # a sensor that was added may have moved the others
        origins = match_sensors(saved.spec.observations, spec.observations)
        now["critic_only"] = sorted(origins[i] for i in now["critic_only"] if i in origins)
    changed = [key for key in was if key in now and was[key] != now[key]]
    return [f"{key} was {was[key]} and is now {now[key]}" for key in changed]


def _saved_network(saved: BehaviorState) -> Json:
    return {**_OLDEST, **saved.values["network"]}


def _check_resumable(
    behavior: str, saved: BehaviorState, spec: BehaviorSpec, settings: BehaviorSettings
) -> None:
    """Raise `ModelError`, naming the difference, unless the saved behavior can resume."""
    # While an imported model still plays for the network, the game has to fit that model.
    if saved.spec.matches(spec) or (
        has_grown(saved.spec, spec) and not is_distilling(saved.arrays)
    ):
        lines = network_changes(saved, spec, settings)
    else:
        lines = [f"saved with {saved.spec}", f"the game now has {spec}"]
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise ChangedNetworkError(
            f"Cannot resume {behavior!r}, whose network no longer fits:{listed}\n"
            "To keep the weights that still fit, start a new run with --initialize-from."
        )
