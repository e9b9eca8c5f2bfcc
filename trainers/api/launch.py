"""What a launch means: which config it reads, which run it is, and what it keeps from a stored one.

`resolve_launch` serves the API and the command line. It builds the settings from these layers,
of which a later one wins:

1. The config: the one named, or else the run's own if it is continued, or else one for the game.
2. What `trainers/api/kept.py` takes from the run that is continued or initialized from.
3. What the mode implies, such as real time for watching.
4. The options and overrides.
"""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.api import kept
from trainers.envs.launch import is_adapter
from trainers.envs.scenes.catalog import SCENES
from trainers.errors import SettingsError
from trainers.errors.advice import SAVED
from trainers.runs import names
from trainers.runs.reader import Run
from trainers.settings.load import Config, build_settings, read_config
from trainers.settings.options import with_api_messages
from trainers.settings.overrides import Override, Overrides, as_overrides, section
from trainers.settings.paths import is_shipped, shipped_path, typed_path
from trainers.settings.run import RunSettings

DEFAULT_CONFIG = "config/trainer_config.yaml"

# A capture frame rate of 0 lets Unity's clock follow the real one.
_REAL_TIME = [
    *section("engine_settings", time_scale=1, target_frame_rate=60, capture_frame_rate=0),
    *section("engine_settings", width=1280, height=720),
    *section("engine_settings", no_graphics=False, no_graphics_monitor=False),
]
_TARGET_SECTIONS = "checkpoint_settings", "env_settings"  # which name the game, run and mode
_KEYS_THAT_NAME_THE_RUN = [
    ("checkpoint_settings", "run_id"),
    ("checkpoint_settings", "results_dir"),
    ("env_settings", "env_path"),
]


class ResolvedLaunch(NamedTuple):
    """A launch's settings, and where they came from."""

    settings: RunSettings
    sources: Sequence[Path]  # the config, then any curriculum and sampler file
    kept: Sequence[Override]  # what a stored run adds to those files


@with_api_messages
def load_settings(
    config: str | Path | None = None,
    *,
    curriculum: str | Path | None = None,
    sampler: str | Path | None = None,
    overrides: Overrides = (),
    quiet: bool = False,
) -> RunSettings:
    """Return the settings that the command line would use, given the same files and options."""
    named, lessons, samplers = (typed_path(x) if x else None for x in (config, curriculum, sampler))
    return resolve_launch(named, lessons, samplers, as_overrides(overrides), quiet=quiet).settings


def resolve_launch(
    named: Path | None,
    curriculum: Path | None,
    sampler: Path | None,
    overrides: Sequence[Override],
    *,
    slow: bool = False,
    worker_id: int | None = None,
    keep_game: bool = True,
    quiet: bool = False,
) -> ResolvedLaunch:
    """Resolve a launch's settings, from the `named` config or else the one that fits.

    `slow` runs the game in real time. Without `keep_game`, a named config that continues
    a run does not take over the run's game, so that it means what it does to `mlagents-learn`.
    """

    def read(path: Path) -> Config:
        return _without_last_mode(read_config(path, curriculum, sampler, overrides))

    # The config may itself name the game, the run and the mode, which decide the other layers.
    path = named or _default_configs(overrides)[0]
    config = read(path)
    target = (None if named else _find_run_to_continue(overrides)) or _target(config, overrides)
    start, game = target.checkpoint_settings, target.env_settings.env_path
    folder, play = names.run_path(target), start.inference
    stored = folder / names.CONFIGURATION
    continued = Run(folder) if (play or start.resume) and stored.is_file() else None
    origin = None if play or start.resume else kept.origin_run(start)

    layer: list[Override] = []
    if continued and not named:
        path, config = stored, read(stored)
    elif continued and names.is_run(folder) and path.resolve() != stored.resolve():
        layer = kept.on_resume(
            continued, config, overrides, keep_game=keep_game, keep_lessons=not curriculum
        )
    else:
        if origin and not named:
            layer = kept.from_origin(origin, target, config, overrides, keep_lessons=not curriculum)
        has_parameters = any(each.path[0] == "environment_parameters" for each in layer)
        has_parameters |= bool(named and config.data["environment_parameters"])
        if game in SCENES and not (curriculum or has_parameters):
            curriculum = _shipped(f"curricula/{game}")
            config = read(path)
    if start.initialize_from and ("checkpoint_settings", "initialize_from") in dict(overrides):
        layer += kept.replaced_init_paths(config, start, is_saved=_is_a_runs_own(path))

    implied: list[Override] = []
    if play and _is_a_runs_own(path):
        implied += section("checkpoint_settings", lesson=None)
    if slow:
        implied += [*_REAL_TIME, *(section("env_settings", num_envs=1) if play else [])]
    if path == stored and start.resume:
        implied += section("checkpoint_settings", resume=True, initialize_from=None)

    decided = section(
        "checkpoint_settings", run_id=start.run_id, results_dir=start.results_dir, inference=play
    )
    if play:
        decided += section("checkpoint_settings", resume=False, force=False, initialize_from=None)
    if worker_id is not None:
        decided += section("env_settings", base_port=target.env_settings.base_port + worker_id)
    saved = continued or (Run(path.parent) if _is_a_runs_own(path) else origin)
    if saved and target.env_settings.env_args == (SAVED,):
        decided += section("env_settings", env_args=saved.settings.env_settings.env_args)

    settings = build_settings(config, [*layer, *implied, *overrides, *decided], quiet=quiet)
    if origin and not (named or quiet):
        kept.log_task(origin, layer, settings)
    return ResolvedLaunch(settings, [each for each in (path, curriculum, sampler) if each], layer)


def game_config(game: str | None) -> Path:
    """Return where `init` writes a game's config, and where later commands look for it."""
    last = re.split(r"[:/\\]", game.rstrip("/\\"))[-1] if game else "editor"
    name = names.file_name(re.sub(r"\.(exe|app|x86|x86_64)$", "", last))
    return Path("config", f"{name}.yaml")


def _default_configs(overrides: Sequence[Override]) -> list[Path]:
    """List the configs that serve if none is named, the most fitting first."""
    typed = dict(overrides).get(("env_settings", "env_path"))
    game, found = str(typed or ""), list[Path]()
    # In a checkout, config/hallway.yaml is a scene's, and not that of a build named Hallway.
    if (own := game_config(game)).is_file() and not is_shipped(own):
        config = read_config(own)
        is_for_training = config.data["behaviors"] or "default_settings" in config.data
        found += [own] if is_for_training or config.diagnostics.errors else []
    if game in SCENES:
        return [*found, shipped_path(f"config/{game}.yaml")]
    if is_adapter(game):
        name = re.split(r"[:/]" if game.startswith("gym:") else r"[:.]", game)[-1]
        if tuned := _shipped(f"config/gym/{name}.yaml"):
            return [*found, tuned]
    local = Path(DEFAULT_CONFIG)
    return [*found, local if local.is_file() else shipped_path(DEFAULT_CONFIG)]


def _target(config: Config, overrides: Sequence[Override]) -> RunSettings:
    """Build only the sections that name the game, the run and the mode."""
    early = [each for each in overrides if each.path[0] in _TARGET_SECTIONS]
    try:
        target = build_settings(config.only(*_TARGET_SECTIONS), early, quiet=True)
    except SettingsError:
        build_settings(config, early, quiet=True)  # to list the file's other errors with it
        raise
    start, game = target.checkpoint_settings, target.env_settings.env_path
    if start.inference and ("checkpoint_settings", "initialize_from") in dict(early):
        # These are the models that mlagents-learn would play.
        return target.changed("checkpoint_settings", run_id=start.initialize_from or start.run_id)
    if game in SCENES and "run_id" not in start.given():
        return target.changed("checkpoint_settings", run_id=game)
    return target


def _find_run_to_continue(overrides: Sequence[Override]) -> RunSettings | None:
    """Return what `_target` does, if the overrides alone resume or play a stored run.

    A default config may be another project's, so it is read only for where it keeps its runs.
    """
    for path in (*_default_configs(overrides), None):
        data = read_config(path).data
        place = [
            Override((part, key), data[part][key])
            for part, key in _KEYS_THAT_NAME_THE_RUN
            if isinstance(data.get(part), dict) and key in data[part]
        ]
        with contextlib.suppress(SettingsError):  # the full build reports a wrong override
            target = _target(read_config(None), [*place, *overrides])
            start, folder = target.checkpoint_settings, names.run_path(target)
            exists = names.is_readable if start.inference else names.is_run
            stored = exists(folder) and (folder / names.CONFIGURATION).is_file()
            if stored and (start.resume or start.inference):
                return target
    return None


def _shipped(relative: str) -> Path | None:
    path = shipped_path(relative)
    return path if path.exists() else None


def _is_a_runs_own(config: Path) -> bool:
    return config.name == names.CONFIGURATION and any(
        config.with_name(name).exists() for name in (names.RECORD, names.LOGS)
    )


def _without_last_mode(config: Config) -> Config:
    """Drop what a run's own file says about how it was last launched, such as `force`."""
    start = config.data.get("checkpoint_settings")
    if not (config.path and _is_a_runs_own(config.path) and isinstance(start, dict)):
        return config
    start = start | {"resume": False, "force": False, "inference": False}
    return config._replace(data=config.data | {"checkpoint_settings": start, "debug": False})
