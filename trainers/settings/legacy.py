"""The files of older ML-Agents releases, rewritten in today's layout.

Those are the flat trainer configs of 0.3 to 0.16, and every older form of curriculum and sampler.
"""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat

from trainers.errors.advice import nearest
from trainers.settings.base import Count, Integer, Section
from trainers.settings.behavior import BehaviorSettings, PPOHyperparameters, SACHyperparameters
from trainers.settings.built_in import TRAINERS
from trainers.settings.diagnostics import Data, Diagnostics, Key, found, renamed, written
from trainers.settings.files import read_file
from trainers.settings.network import MemorySettings, NetworkSettings
from trainers.settings.parameters import EVERY_BEHAVIOR, CompletionCriteria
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


Parameters = Iterator[tuple[str, object]]
"""Parameter names with their entries, in today's form but not yet checked."""


class _Table(Section):
    """An old curriculum: N thresholds, N + 1 values for each parameter, and one kind of gate."""

    lenient = True

    thresholds: tuple[float, ...]
    parameters: dict[str, tuple[float, ...]]
    # These are passed on to each gate, and checked there.
    measure: object
    min_lesson_length: object = None
    signal_smoothing: object = None
    require_reset: object = None
    statistic: object = None
    confidence: object = None


_GATE_KEYS = _Table.model_fields.keys() & CompletionCriteria.model_fields.keys()


def is_curriculum(data: Data) -> bool:
    """Return whether this is a curriculum file, and not a trainer config."""
    return any(isinstance(part, dict) and "thresholds" in part for part in (data, *data.values()))


def is_sampler_file(data: Data) -> bool:
    """Return whether this is a sampler file, and not a trainer config."""
    return any(isinstance(part, dict) and "sampler-type" in part for part in data.values())


def curriculum_files(folder: Path) -> list[Path]:
    """List a folder's `<Behavior>.json` files. Hidden ones, such as macOS leaves, do not count."""
    return sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]"))


def read_curriculum(path: Path, behaviors: Collection[str], diagnostics: Diagnostics) -> Parameters:
    """Read a folder of `<Behavior>.json`, one JSON file, or a YAML file keyed by behavior."""
    if os.path.isdir(path):  # noqa: PTH112 (`Path` raises for a name that cannot be looked up)
        files = curriculum_files(path)
        if not files:
            diagnostics.error(str(path), "this folder holds no <Behavior>.json curriculum")
    else:
        files = [path]
    for file in files:
        known = len(diagnostics.errors)
        data = read_file(file, diagnostics)
        if len(diagnostics.errors) > known:
            continue
        if file != path:
            yield from _lessons(Key(file.stem, str(file)), data, diagnostics)
        elif not data:
            diagnostics.error(str(file), "the curriculum is empty")
        elif data.keys() == {"environment_parameters"}:
            yield from diagnostics.section(str(file), data["environment_parameters"]).items()
        elif data.keys() & _Table.model_fields:
            yield from _lessons(_owner(file, behaviors, diagnostics), data, diagnostics)
        else:
            yield from convert_curricula(data, diagnostics)


def convert_curricula(data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert curricula that are keyed by behavior."""
    for behavior, table in data.items():
        if table is not None:
            yield from _lessons(behavior, diagnostics.section(behavior, table), diagnostics)


def convert_samplers(data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert a sampler file, or the `parameter_randomization` section of release 0.17."""
    for name, entry in data.items():
        if name == "resampling-interval":
            diagnostics.warn(
                name, f"ignored, {found(entry)}; the game draws a new value on every read"
            )
        elif isinstance(entry, dict) and "sampler-type" in entry:
            key = written(entry, "sampler-type")
            kind = entry.pop(key)
            kind = "multirangeuniform" if kind == "multirange_uniform" else kind
            yield name, {renamed(key, "sampler_type"): kind, "sampler_parameters": entry}
        else:
            yield name, entry


def _owner(file: Path, behaviors: Collection[str], diagnostics: Diagnostics) -> Key:
    """Choose whose results count for a single table, which names no behavior."""
    if file.stem in behaviors:
        return Key(file.stem, str(file))
    owner = next(iter(behaviors)) if len(behaviors) == 1 else EVERY_BEHAVIOR
    whose = "all behaviors together" if owner == EVERY_BEHAVIOR else repr(owner)
    diagnostics.warn(
        str(file),
        f"names no behavior, so it follows {whose}, and min_lesson_length counts their episodes",
    )
    return Key(owner, str(file))


def _lessons(behavior: str, data: Data, diagnostics: Diagnostics) -> Parameters:
    """Convert one table to lessons for each parameter, all with the same completion criteria."""
    criteria: Data = {renamed(behavior, "behavior"): str(behavior)}
    criteria |= {key: value for key, value in data.items() if key in _GATE_KEYS}
    table = diagnostics.build(_Table, behavior, data)
    if table is None:
        return
    threshold = renamed(written(data, "thresholds"), "threshold")
    gates = [criteria | {threshold: value} for value in table.thresholds]
    for name in data["parameters"]:
        values = table.parameters[name]
        if len(values) != len(gates) + 1:
            diagnostics.error(
                name,
                f"{len(gates)} thresholds need {len(gates) + 1} values, found {len(values)}",
            )
            continue
        lessons = [
            {"name": f"Lesson{number}", "value": value, "completion_criteria": gate}
            for number, (value, gate) in enumerate(zip(values, [*gates, None], strict=True))
        ]
        yield name, {"curriculum": lessons}
