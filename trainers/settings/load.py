"""Load settings from config files and flags."""

import logging
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from trainers.plugins import allow_imports
from trainers.settings.diagnostics import Diagnostics
from trainers.settings.files import read_file
from trainers.settings.keys import Data, mark_keys, place, written
from trainers.settings.legacy import curricula
from trainers.settings.legacy.flat import convert_flat, is_flat
from trainers.settings.overrides import Override, apply_override
from trainers.settings.resolve import resolve_behaviors, resolve_parameters
from trainers.settings.run import RunSettings
from trainers.settings.secrets import Secrets

logger = logging.getLogger(__name__)


def load_settings(
    config: Path | None = None,
    *,
    curriculum: Path | None = None,
    sampler: Path | None = None,
    overrides: Sequence[Override] = (),
    quiet: bool = False,
) -> RunSettings:
    """Read a config of any generation, with its curriculum, samplers and overrides.

    Warnings are logged unless `quiet`. One `SettingsError` lists every error.
    Plug-ins are imported to check their settings, unless the config is a stored run's or the
    settings are for playing. `check_plugins` then does it, if they are to train after all.
    """
    diagnostics = Diagnostics()
    data = read_file(Path(config), diagnostics) if config else {}
    if data.keys().isdisjoint(RunSettings.model_fields):  # perhaps no trainer config at all
        if curriculum is None and curricula.is_curriculum(data):
            curriculum, data = config, {}
        elif sampler is None and curricula.is_sampler_file(data):
            sampler, data = config, {}

    complete: Collection[str] = ()
    if is_flat(data):
        unit_given = any(override.path[-1] == "step_unit" for override in overrides)
        data = convert_flat(data, str(config), diagnostics, unit_given=unit_given)
        complete = set(data["behaviors"])
    data["behaviors"] = _take(data, "behaviors", diagnostics)
    data["environment_parameters"] = _gather_parameters(data, curriculum, sampler, diagnostics)
    with allow_imports(not (_is_stored(config) or _is_for_playing(data, overrides))):
        for override in overrides:
            data = apply_override(data, override, diagnostics)
        settings = _build(data, complete, diagnostics)
    if settings is not None:
        settings = _settle_start(settings, overrides, diagnostics)

    if not quiet:
        for warning in diagnostics.warnings:
            logger.warning("%s", warning)
    if settings is None or diagnostics.errors:
        raise diagnostics.failure()
    if config and (words := settings.env_settings.env_args):
        revealed = tuple(Secrets.around(config).reveal(words))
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
        curricula.convert_samplers(
            _take(data, "parameter_randomization", diagnostics), diagnostics
        ),
        curricula.convert_curricula(_take(data, "curriculum", diagnostics), diagnostics),
        _take(data, "environment_parameters", diagnostics).items(),
        curricula.convert_samplers(samplers, diagnostics),
        curricula.read_curriculum(Path(curriculum), data["behaviors"], diagnostics)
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


def _build(data: Data, complete: Collection[str], diagnostics: Diagnostics) -> RunSettings | None:
    for name in ("behaviors", "environment_parameters"):  # an override can replace either whole
        data[name] = _take(data, name, diagnostics)
    default, behaviors = resolve_behaviors(data, complete, diagnostics)
    parameters = resolve_parameters(data, diagnostics)
    if isinstance(checkpoints := data.get("checkpoint_settings"), dict):
        data["checkpoint_settings"] = diagnostics.without(checkpoints, "load_model", "train_model")
    resolved = {
        "default_settings": default,
        "behaviors": behaviors,
        "environment_parameters": parameters,
    }
    return diagnostics.build(RunSettings, "settings", data | resolved)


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
        start = start.model_copy(update={"resume": False})
    else:
        diagnostics.warn(
            "initialize_from", f"{start.initialize_from!r} is ignored; this run resumes"
        )
        start = start.model_copy(update={"initialize_from": None})
    return settings.model_copy(update={"checkpoint_settings": start})
