"""Load settings: read a config's files, write the overrides in, and build each section."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from trainers.errors.advice import nearest
from trainers.plugins import TrainerPlugin, allow_imports
from trainers.settings import legacy
from trainers.settings.base import Section, UncheckedSection
from trainers.settings.behavior import SWITCHED_OFF, BehaviorSettings, RewardSignals, expand_auto
from trainers.settings.diagnostics import (
    Data,
    Diagnostics,
    found,
    mark_keys,
    place,
    renamed,
    trace,
    written,
)
from trainers.settings.files import read_file
from trainers.settings.overrides import Override, apply_override
from trainers.settings.parameters import (
    EVERY_BEHAVIOR,
    Parameter,
    ParameterRange,
    ParameterSettings,
    WrittenSampler,
)
from trainers.settings.run import RunSettings
from trainers.settings.secrets import Secrets
from trainers.settings.validation import InvalidSetting, invalid_settings

logger = logging.getLogger(__name__)


class Config(NamedTuple):
    """A config with its curriculum and samplers, in today's layout but not yet checked."""

    path: Path | None
    data: Data
    flat: Collection[str]  # the behaviors of a flat file, which already hold its defaults
    diagnostics: Diagnostics  # of reading the files

    def only(self, *sections: str) -> "Config":
        """Return some sections alone, so that they can be built whatever is wrong elsewhere."""
        data = {key: value for key, value in self.data.items() if key in sections}
        return Config(self.path, data, (), Diagnostics())


def load_config(
    config: Path | None = None,
    *,
    curriculum: Path | None = None,
    sampler: Path | None = None,
    overrides: Sequence[Override] = (),
    quiet: bool = False,
) -> RunSettings:
    """Read these files, and build the settings from them and the overrides."""
    read = read_config(config, curriculum, sampler, overrides)
    return build_settings(read, overrides, quiet=quiet)


def read_config(
    path: Path | None,
    curriculum: Path | None = None,
    sampler: Path | None = None,
    overrides: Sequence[Override] = (),
) -> Config:
    """Read a config of any generation. `build_settings` reports what is wrong with it."""
    diagnostics = Diagnostics()
    data = read_file(Path(path), diagnostics) if path else {}
    if data.keys().isdisjoint(RunSettings.model_fields):  # perhaps no trainer config at all
        if curriculum is None and legacy.is_curriculum(data):
            curriculum, data = path, {}
        elif sampler is None and legacy.is_sampler_file(data):
            sampler, data = path, {}
    flat: Collection[str] = ()
    if legacy.is_flat(data):
        unit_given = any(override.path[-1] == "step_unit" for override in overrides)
        data = legacy.convert_flat(data, str(path), diagnostics, unit_given=unit_given)
        flat = set(data["behaviors"])
    data["behaviors"] = _take(data, "behaviors", diagnostics)
    data["environment_parameters"] = _gather_parameters(data, curriculum, sampler, diagnostics)
    return Config(path, data, flat, diagnostics)


def build_settings(
    config: Config, overrides: Sequence[Override] = (), *, quiet: bool = False
) -> RunSettings:
    """Write the overrides into a config, in their order, and check the result.

    Warnings are logged unless `quiet`. One `SettingsError` lists every error.
    Plug-ins are imported to check their settings, unless the config is a stored run's or the
    settings are for playing. `check_plugins` then does it, if they are to train after all.
    """
    data, diagnostics = dict(config.data), deepcopy(config.diagnostics)
    with allow_imports(not (_is_stored(config.path) or _is_for_playing(data, overrides))):
        for override in overrides:
            data = apply_override(data, override, diagnostics)
        settings = _build(data, config, diagnostics)
    if settings is not None:
        settings = _settle_start(settings, overrides, diagnostics)

    if not quiet:
        for warning in diagnostics.warnings:
            logger.warning("%s", warning)
    if settings is None or diagnostics.errors:
        raise diagnostics.failure()
    if config.path and (words := settings.env_settings.env_args):
        revealed = tuple(Secrets.around(config.path).reveal(words))
        settings = settings.changed("env_settings", env_args=revealed)
    return settings


def check_plugins(settings: RunSettings) -> RunSettings:
    """Import the plug-ins whose settings are still unchecked, and check those for training."""
    sections = [settings, *settings.behaviors.values()]
    if not any(section.is_unchecked for section in sections):
        return settings
    keys, diagnostics = {"default_settings", "behaviors", "stats_writers"}, Diagnostics()
    with allow_imports():
        data = mark_keys(settings.model_dump(include=keys), "the run's settings")
        checked = diagnostics.build(RunSettings, "settings", data)
    if checked is None or diagnostics.errors:
        raise diagnostics.failure()
    return settings.model_copy(update={key: getattr(checked, key) for key in keys})


def _is_stored(config: Path | None) -> bool:
    """Return whether a config is a run's own, or a copy that a run keeps."""
    if config is None:
        return False
    path = Path(config).absolute()
    in_a_run = any((folder / "run.json").exists() for folder in path.parents)
    return in_a_run or path.name == "configuration.yaml"


def _is_for_playing(data: Data, overrides: Sequence[Override]) -> bool:
    start = data.get("checkpoint_settings")
    in_file = isinstance(start, dict) and start.get("inference")
    return dict(overrides).get(("checkpoint_settings", "inference"), in_file) in (True, "true")


def _take(data: Data, name: str, diagnostics: Diagnostics) -> Data:
    """Remove a top-level section from the data and return it."""
    return diagnostics.section(written(data, name), data.pop(name)) if name in data else {}


def _gather_parameters(
    data: Data, curriculum: Path | None, sampler: Path | None, diagnostics: Diagnostics
) -> Data:
    """Join the parameters of all sources. A file named apart wins, and then a curriculum."""
    samplers = read_file(Path(sampler), diagnostics) if sampler else {}
    entries = chain(
        legacy.convert_samplers(_take(data, "parameter_randomization", diagnostics), diagnostics),
        legacy.convert_curricula(_take(data, "curriculum", diagnostics), diagnostics),
        _take(data, "environment_parameters", diagnostics).items(),
        legacy.convert_samplers(samplers, diagnostics),
        legacy.read_curriculum(Path(curriculum), data["behaviors"], diagnostics)
        if curriculum
        else (),
    )
    parameters: Data = {}
    for name, entry in entries:
        if name in parameters:
            diagnostics.warn(name, f"replaces {place(written(parameters, name))}")
            del parameters[name]
        parameters[name] = entry
    return parameters


def _build(data: Data, config: Config, diagnostics: Diagnostics) -> RunSettings | None:
    for name in ("behaviors", "environment_parameters"):  # an override can replace either whole
        data[name] = _take(data, name, diagnostics)
    default, behaviors = _build_behaviors(data, config, diagnostics)
    parameters = _build_parameters(data["environment_parameters"], data["behaviors"], diagnostics)
    if isinstance(checkpoints := data.get("checkpoint_settings"), dict):
        data["checkpoint_settings"] = diagnostics.without(checkpoints, "load_model", "train_model")
    data.update(default_settings=default, behaviors=behaviors, environment_parameters=parameters)
    return diagnostics.build(RunSettings, "settings", data)


def _settle_start(
    settings: RunSettings, overrides: Sequence[Override], diagnostics: Diagnostics
) -> RunSettings:
    """Choose between `resume` and `initialize_from`: a flag beats the file, and a tie resumes."""
    start = settings.checkpoint_settings
    if not start.resume or start.initialize_from is None:
        return settings
    typed = {path[-1] for path, _ in overrides if path[0] == "checkpoint_settings"}
    if "initialize_from" in typed and "resume" not in typed:
        diagnostics.warn("resume", f"ignored; this run starts from {start.initialize_from!r}")
        return settings.changed("checkpoint_settings", resume=False)
    diagnostics.warn("initialize_from", f"{start.initialize_from!r} is ignored; this run resumes")
    return settings.changed("checkpoint_settings", initialize_from=None)


def _build_behaviors(
    data: Data, config: Config, diagnostics: Diagnostics
) -> tuple[BehaviorSettings | None, dict[str, BehaviorSettings]]:
    """Build the defaults, and each behavior over them."""
    default, written_default = None, None
    users: dict[InvalidSetting, list[str]] = {}

    def build(name: str, section: Data, *, partial: bool = False) -> BehaviorSettings | None:
        section = diagnostics.without(section, "framework")
        behavior = diagnostics.build(BehaviorSettings, name, section, partial=partial)
        for invalid in invalid_settings(behavior) if behavior else ():
            users.setdefault(invalid, []).append(trace(section, invalid.path, name))
        return behavior

    if data.get("default_settings") is not None:
        key = written(data, "default_settings")
        written_default = diagnostics.section(key, data[key])
        default = build(key, written_default)
    only_typed = config.data.get("default_settings") is None  # the file has no such section
    behaviors = {}
    for name, value in data["behaviors"].items():
        section = diagnostics.section(name, value)
        inherited = None if name in config.flat else written_default
        if inherited is not None and default:
            section = _without_implied_reward(inherited, section) if only_typed else section
            section = _over_defaults(default, section, given_only=only_typed)
        elif inherited:  # the defaults are wrong, but still say which trainer's keys to expect
            section = {key: inherited[key] for key in inherited if key == "trainer_type"} | section
        if behavior := build(name, section, partial=bool(inherited and not default)):
            behaviors[str(name)] = behavior
    for (path, reason), (first, *others) in users.items():
        subject = "" if first == path[-1] else f"{'.'.join(path)}: "
        also = f" (and in {len(others)} more)" if others else ""
        diagnostics.warn(first, f"{subject}{reason}; training with it is refused{also}")
    return default, behaviors


def _without_implied_reward(default: Data, section: Data) -> Data:
    """Switch off `extrinsic` in a behavior whose own list of reward signals leaves it out.

    This is for a file with no `default_settings`. There, `--set default_settings.max_steps=9`
    makes such a section, from which the behavior would otherwise inherit the game's reward.
    """
    signals = section.get("reward_signals")
    if not isinstance(signals, dict) or (default.get("reward_signals") or {}).get("extrinsic"):
        return section
    return section | {"reward_signals": {"extrinsic": None} | signals}


def _over_defaults(default: BehaviorSettings, section: Data, *, given_only: bool) -> Data:
    """Merge a behavior over the defaults, of which another trainer takes only what it can use.

    A file's `default_settings` pass on every value, written or not, as in ML-Agents. With
    `given_only` they pass on only those written, so that `--set default_settings.max_steps=9`
    changes nothing else in a file that has no such section.
    """
    if "hyperparameters" in section:
        key = written(section, "hyperparameters")
        section = section | {key: expand_auto(section[key])}
    if (name := str(section.get("trainer_type") or default.trainer_type)) != default.trainer_type:
        default = _for_other_trainer(default, name)
        if default.hyperparameters.is_unchecked:  # so that the merged ones are checked
            section = section | {"hyperparameters": section.get("hyperparameters") or {}}
    own, auto = section.get("hyperparameters"), default.auto
    if isinstance(own, dict):
        with suppress(ValidationError):  # building the behavior reports it
            auto = TypeAdapter(bool).validate_python(own.get("auto"))
    return _merge(default, section, given_only or auto)


def _for_other_trainer(default: BehaviorSettings, name: str) -> BehaviorSettings:
    """Return the defaults with only those hyperparameters that the trainer `name` has too."""
    trainer = TrainerPlugin.find_if_valid(name)
    kind = trainer.settings if trainer else UncheckedSection
    given = default.hyperparameters.model_dump(include=set(kind.model_fields), exclude_unset=True)
    if default.trainer_type == "auto":
        given["auto"] = True
    if default.auto and not (trainer and trainer.choose):  # it has no auto; inputs stay normalized
        given.pop("auto", None)
        network = default.network_settings
        network = network.model_copy(update={"normalize": True} | network.given())
        default = default.model_copy(update={"network_settings": network})
    elif name == "auto":
        given = {}
    try:
        inherited = kind.model_validate(given)
    except ValidationError:  # the behavior may yet supply what a plug-in requires
        inherited = UncheckedSection(**given)
    return default.model_copy(update={"hyperparameters": inherited})


def _merge(parent: Section, data: Data, given_only: bool) -> Data:
    """Deep-merge data over a section.

    The section's derived values are by now fixed: its `beta_schedule` no longer follows a new
    `learning_rate_schedule`. With `given_only`, what neither gives stays unset instead, to be
    derived anew or chosen by `auto`.
    """
    inherited = dict(parent)
    merged = parent.given() if given_only else dict(inherited)
    merged = {key: value for key, value in merged.items() if key not in data}
    for key, value in data.items():
        below = inherited.get(key)
        if parent.leaves_unset(key, value):
            merged[key] = below if key in parent.model_fields_set or not given_only else None
        elif isinstance(parent, RewardSignals) and below is not None and value == SWITCHED_OFF:
            merged[key] = None
        elif isinstance(below, Section) and isinstance(value, dict):
            merged[key] = _merge(below, value, given_only)
        else:
            merged[key] = value
    return merged


def _build_parameters(
    entries: Data, behaviors: Collection[str], diagnostics: Diagnostics
) -> dict[str, Parameter]:
    """Build each environment parameter, and warn of gates that will never open."""
    parameters: dict[str, Parameter] = {}
    for name, entry in entries.items():
        if entry is None:
            diagnostics.warn(name, "has no value, so the game keeps its own")
            continue
        keys = entry.keys() if isinstance(entry, dict) else None
        if keys is None or ("curriculum" not in keys and keys & WrittenSampler.model_fields):
            entry = {"curriculum": [{"name": str(name), renamed(name, "value"): entry}]}
        is_range = entry.keys() & {"easy", "hard"}
        kind: type[Parameter] = ParameterRange if is_range else ParameterSettings
        if parameter := diagnostics.build(kind, name, entry):
            parameters[str(name)] = parameter
            _check_gates(name, entry, parameter, behaviors, diagnostics)
    return parameters


def _check_gates(
    name: str,
    entry: Data,
    parameter: Parameter,
    behaviors: Collection[str],
    diagnostics: Diagnostics,
) -> None:
    known = {*behaviors, EVERY_BEHAVIOR}
    for index, lesson in enumerate(parameter.curriculum):
        if (gate := lesson.completion_criteria) is None:
            continue
        path = ("curriculum", index, "completion_criteria") if "curriculum" in entry else ()
        if index == len(parameter.curriculum) - 1:
            message = "the last lesson never ends, so this is ignored"
            diagnostics.warn(trace(entry, path, name), message)
        if behaviors and gate.behavior not in known:
            known.add(gate.behavior)  # to warn only once
            diagnostics.warn(
                trace(entry, (*path, "behavior"), name),
                f"the config has no such behavior, {found(gate.behavior)}, and the lesson ends "
                f"only if the game has; {nearest(gate.behavior, behaviors)}",
            )
