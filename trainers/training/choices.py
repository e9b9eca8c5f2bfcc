"""Applying what `auto` chooses to a behavior that starts, resumes or takes another's weights."""

from trainers.plugins import TrainerPlugin
from trainers.runs.checkpoints import BehaviorState
from trainers.settings.auto import Choices, Circumstances, apply_choices, choose_trainer
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ENCODERS

_SHAPE = "normalize", "activation", "scale_actions", "vis_encode_type"
_DERIVED = {"trainer_type", "reason", "steps_per_update", "reward_signal_steps_per_update"}


def with_choices(
    settings: BehaviorSettings,
    game: Circumstances,
    resumed: BehaviorState | None = None,
    initial: BehaviorState | None = None,
) -> tuple[BehaviorSettings, Choices]:
    """Return the settings with what `auto` chooses, if it is on, and those choices.

    A resume keeps its choices, and saved weights keep the network that gives them their meaning.
    """
    source, picked = resumed or initial, {}
    if settings.trainer_type == "auto":
        name, reason = choose_trainer(settings, game)
        had = source.values["network"].get("trainer_type", "ppo") if source else name
        if had != name and had in ("ppo", "poca", "sac"):
            name, reason = had, "its saved weights are from that trainer"
        own = TrainerPlugin.find(name).settings.model_validate({"auto": True})
        settings = settings.model_copy(update={"trainer_type": name, "hyperparameters": own})
        picked = {"trainer_type": name, "reason": reason}
    if not (settings.auto and settings.trainer.choose):
        return settings, {}
    shape = _saved_shape(source) if source else {}
    earlier = _kept(resumed, settings) if resumed else {}
    shaped, _ = apply_choices(apply_choices(settings, shape)[0], earlier)
    with TrainerPlugin.wrap_errors(settings.trainer_type, "cannot choose its settings"):
        choices = settings.trainer.choose(shaped, game)
    for kept in earlier, shape:
        for key, value in kept.items():
            choices[key] = choices.get(key, {}) | value if isinstance(value, dict) else value
    settings, choices = apply_choices(settings, choices)
    return settings, picked | choices


def _saved_shape(source: BehaviorState) -> Choices:
    network = source.values["network"]
    shape, widths = {key: network[key] for key in _SHAPE if key in network}, network["hidden_units"]
    shape["hidden_units"] = widths if len(set(widths)) > 1 else widths[0]
    if shape.get("vis_encode_type", "simple") not in ENCODERS:  # only a config names a plug-in
        del shape["vis_encode_type"]
    return {"network_settings": shape | {"num_layers": len(widths)}}


def _kept(resumed: BehaviorState, settings: BehaviorSettings) -> Choices:
    """Return a checkpoint's choices, but for those that no longer fit what the user gives."""
    kept, given = resumed.values.get("auto", {}), settings.hyperparameters.given()
    chosen = kept.get("hyperparameters", {})
    dropped = _DERIVED | ({"replay_ratio"} if "steps_per_update" in given else set())
    batch, buffer = ((chosen | given).get(key, 0) for key in ("batch_size", "buffer_size"))
    if not settings.network_settings.sequence_length <= batch <= buffer:
        dropped |= {"batch_size", "buffer_size", "time_horizon"}
    chosen = {key: value for key, value in chosen.items() if key not in dropped}
    return {key: kept[key] for key in kept if key not in dropped} | {"hyperparameters": chosen}
