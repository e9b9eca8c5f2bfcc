"""The flat files of ML-Agents 0.3 to 0.16, rewritten in today's layout."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, PositiveFloat

from trainers.settings.base import Count, Integer, Section
from trainers.settings.behavior import BehaviorSettings, PPOHyperparameters, SACHyperparameters
from trainers.settings.built_in import TRAINERS
from trainers.settings.diagnostics import Diagnostics, found
from trainers.settings.hints import nearest
from trainers.settings.keys import Data, renamed, written
from trainers.settings.network import MemorySettings, NetworkSettings
from trainers.settings.run import RunSettings
from trainers.settings.validation import LIVE_CLONING


class _Switches(Section):
    """The old keys that decide what a section's other keys mean."""

    use_recurrent: bool = False
    use_curiosity: bool = False
    train_interval: PositiveFloat = 1
    num_update: PositiveFloat = 1


class _Passes(Section):
    """The size of one pass of `offline_bc` over its recordings."""

    batch_size: Count = PPOHyperparameters().batch_size
    batches_per_epoch: Annotated[Integer, Field(gt=0)] | None = None


_NESTED = {"hyperparameters", "network_settings", "trainer_type"}
_RENAMED = {"trainer": "trainer_type", "pretraining": "behavioral_cloning"}
_CURIOSITY = {"curiosity_strength": "strength", "curiosity_enc_size": "encoding_size"}
_CLONING = {"brain_to_imitate", "batches_per_epoch", "demo_path"}
_HYPERPARAMETERS = {key for each in TRAINERS.values() for key in each.settings.model_fields}
_KEYS = {
    "gamma",
    *_RENAMED,
    *_CURIOSITY,
    *_CLONING,
    *_HYPERPARAMETERS,
    *_Switches.model_fields,
    *MemorySettings.model_fields,
    *NetworkSettings.model_fields,
    *BehaviorSettings.model_fields,
} - _NESTED

# Keys that only one side of release 0.14, where steps became decisions, ever had.
_COUNTS_DECISIONS = {"self_play", "steps_per_update", "threaded"}
_COUNTS_EXCHANGES = {"pretraining", "batches_per_epoch", "brain_to_imitate"}
_OLD_SAVE_FREQ = 50_000


def is_flat(data: Data) -> bool:
    """Recognize a flat file by its sections, which hold hyperparameters directly."""
    if "behaviors" in data or "default_settings" in data:
        return False
    keys = {key for part in _behaviors(data).values() if isinstance(part, dict) for key in part}
    return bool(keys & _KEYS) and not keys & _NESTED


def convert_flat(data: Data, source: str, diagnostics: Diagnostics, *, unit_given: bool) -> Data:
    """Convert a flat file. Each behavior comes out complete, with `default:` already applied."""
    given = _behaviors(data)
    sections = {name: _follow_alias(name, given, diagnostics) for name in given}
    default = sections.get("default", {})
    unit, sure = _step_unit(sections)
    if not (sure or unit_given or all("step_unit" in default | one for one in sections.values())):
        other = "decisions" if unit == "exchanges" else "exchanges"
        diagnostics.warn(
            source,
            "steps were exchanges with the game until ML-Agents 0.13 and agent decisions since, "
            f"and this file could mean either; assuming {unit} (or add `step_unit: {other}`)",
        )
    behaviors = {
        name: _convert(name, own, default, unit, diagnostics) for name, own in sections.items()
    }
    if all(behavior.get("trainer_type") == "online_bc" for behavior in behaviors.values()):
        diagnostics.error(source, f"no section can be trained: {LIVE_CLONING}")
    converted = {key: value for key, value in data.items() if key not in given}
    if "default" in behaviors:
        converted[renamed(written(given, "default"), "default_settings")] = behaviors.pop("default")
    return converted | {"behaviors": behaviors}


def _behaviors(data: Data) -> Data:
    return {key: value for key, value in data.items() if key not in RunSettings.model_fields}


def _follow_alias(name: str, given: Data, diagnostics: Diagnostics) -> Data:
    """Return the keys that a behavior sets. A section that is text stands for the one so named."""
    visited = {name}
    section = given[name]
    while isinstance(section, str):
        if section in visited:
            diagnostics.error(name, f"its aliases go round in a circle, {found(given[name])}")
            return {}
        if section not in given:
            hint = nearest(section, [other for other in given if other not in visited])
            diagnostics.error(name, f"is an alias of no section, {found(section)}; {hint}")
            return {}
        visited.add(section)
        section = given[section]
    return {
        key: value for key, value in diagnostics.section(name, section).items() if value is not None
    }


def _step_unit(sections: dict[str, Data]) -> tuple[str, bool]:
    """Work out what the file's steps count, and whether that is certain."""
    keys = {key for section in sections.values() for key in section}
    if keys & _COUNTS_DECISIONS:
        return "decisions", True
    if keys & _COUNTS_EXCHANGES or ("gamma" in keys and "reward_signals" not in keys):
        return "exchanges", True
    # Few people edit `default:`, and Unity's had these values for as long as it meant exchanges.
    default = sections.get("default", {})
    as_shipped = default.get("summary_freq") == 1000 and default.get("max_steps") in ("5.0e4", 5e4)
    return "exchanges" if as_shipped else "decisions", False


def _convert(name: str, own: Data, default: Data, unit: str, diagnostics: Diagnostics) -> Data:
    """Convert one behavior, whose keys replace those of `default:` whole."""
    flat = {key: value for key, value in default.items() if key not in own} | own
    switches = diagnostics.build(_Switches, name, _pick(flat, _Switches)) or _Switches()
    kind = TRAINERS.get(str(flat.get("trainer")), TRAINERS["ppo"]).settings
    for key, message in _ignored(own, flat, kind):
        diagnostics.warn(key, message)

    behavior = _pick(flat, BehaviorSettings) | _rename(flat, _RENAMED)
    behavior["hyperparameters"] = hyperparameters = _pick(flat, kind)
    behavior["network_settings"] = network = _pick(flat, NetworkSettings)
    if switches.use_recurrent:
        network["memory"] = _pick(flat, MemorySettings)
    if kind is SACHyperparameters:
        hyperparameters.setdefault(
            "steps_per_update", switches.train_interval / switches.num_update
        )
    else:  # these decayed whatever the learning rate did
        hyperparameters.setdefault("beta_schedule", "linear")
        hyperparameters.setdefault("epsilon_schedule", "linear")
    if "reward_signals" not in flat:
        behavior["reward_signals"] = signals = {"extrinsic": _rename(flat, {"gamma": "gamma"})}
        if switches.use_curiosity:
            curiosity = renamed(written(flat, "use_curiosity"), "curiosity")
            signals[curiosity] = {"strength": 0.01} | _rename(flat, _CURIOSITY)
    if isinstance(self_play := flat.get("self_play"), dict):
        old, new = "play_against_current_self_ratio", "play_against_latest_model_ratio"
        behavior["self_play"] = _rename(self_play, {key: key for key in self_play} | {old: new})
    if flat.get("trainer") == "imitation":
        behavior["trainer_type"] = "online_bc"  # its name from 0.6
    if flat.get("trainer") == "offline_bc" and "demo_path" in flat:
        passes = diagnostics.build(_Passes, name, _pick(flat, _Passes)) or _Passes()
        cloning = _rename(flat, {"demo_path": "demo_path"})
        if passes.batches_per_epoch:
            cloning["samples_per_update"] = passes.batches_per_epoch * passes.batch_size
        behavior[renamed(written(flat, "demo_path"), "behavioral_cloning")] = cloning
        hyperparameters["buffer_size"] = passes.batch_size  # it cloned without filling a buffer
    if behavior.setdefault("step_unit", unit) == "exchanges":
        behavior.setdefault("checkpoint_interval", _OLD_SAVE_FREQ)
    return behavior


def _ignored(own: Data, flat: Data, kind: type[Section]) -> Iterator[tuple[str, str]]:
    """Yield the keys that have no effect, which the old trainers passed over in silence."""
    for key, value in own.items():
        if key not in _KEYS:
            yield key, f"unknown key ignored, {found(value)}; {nearest(key, sorted(_KEYS))}"
        elif key in _HYPERPARAMETERS and key not in kind.model_fields:
            trainer = str(flat.get("trainer", "ppo"))
            if trainer in ("imitation", *TRAINERS):  # or else that is the mistake
                yield key, f"ignored, {found(value)}; it is for another trainer"
        elif key in ("gamma", "use_curiosity") and "reward_signals" in flat:
            yield key, f"ignored, {found(value)}; it belongs under reward_signals"


def _pick(flat: Data, kind: type[Section]) -> Data:
    return {key: value for key, value in flat.items() if key in kind.model_fields}


def _rename(flat: Data, names: dict[str, str]) -> Data:
    """Pick the keys that are in `names`, under their new names."""
    return {renamed(key, names[key]): value for key, value in flat.items() if key in names}
