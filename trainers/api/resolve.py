"""Choose the files that a launch means and resolve them, for the API and the command line."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.api.errors import with_api_messages
from trainers.api.remembered import remembered_setup
from trainers.envs.launch import is_adapter
from trainers.envs.scenes.catalog import SCENES
from trainers.errors import SettingsError
from trainers.runs import names
from trainers.runs.run import Run
from trainers.settings import load
from trainers.settings.diagnostics import Diagnostics
from trainers.settings.files import read_file
from trainers.settings.overrides import Override, Overrides, as_overrides, section
from trainers.settings.paths import shipped_path
from trainers.settings.run import RunSettings

DEFAULT_CONFIG = "config/trainer_config.yaml"

# A capture frame rate of 0 lets Unity's clock follow the real one.
_REAL_TIME = [
    *section("engine_settings", time_scale=1, target_frame_rate=60, capture_frame_rate=0),
    *section("engine_settings", width=1280, height=720),
    *section("engine_settings", no_graphics=False, no_graphics_monitor=False),
]
_KEYS_THAT_NAME_THE_RUN = [
    ("checkpoint_settings", "run_id"),
    ("checkpoint_settings", "results_dir"),
    ("env_settings", "env_path"),
]


class Resolved(NamedTuple):
    """A launch's settings, and the files that they came from."""

    settings: RunSettings
    sources: Sequence[Path]  # the config, then any curriculum and sampler file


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
    named, lessons, samplers = (Path(x) if x else None for x in (config, curriculum, sampler))
    return resolve_settings(named, lessons, samplers, as_overrides(overrides), quiet=quiet).settings


def resolve_settings(
    named: Path | None,
    curriculum: Path | None,
    sampler: Path | None,
    overrides: Sequence[Override],
    *,
    slow: bool = False,
    worker_id: int | None = None,
    keep_game: bool = True,
    quiet: bool = False,
) -> Resolved:
    """Resolve a launch's settings, from the `named` config or else the one that fits.

    `slow` runs the game in real time. Without `keep_game`, a named config that continues
    a run does not take over the run's game, so that it means what it does to `mlagents-learn`.
    """
    # The file may itself name the game, the run and the mode, and those decide what else is read.
    config = named or _default_config(overrides)
    early = [each for each in overrides if _is_safe_early(each, named)]
    first = None if named else _find_run_to_continue(config, early)
    first = first or load.load_config(
        config,
        curriculum=curriculum,
        sampler=sampler,
        overrides=[*_forget_launch(config), *early],
        quiet=True,
    )
    start, game = first.checkpoint_settings, first.env_settings.env_path
    play, run_id, folder = start.inference, _run_id(first, early), _run_folder(first, early)
    stored = folder / names.CONFIGURATION
    continues = (play or start.resume) and stored.is_file()

    implied: list[Override] = []
    if continues and not named:
        config = stored
    elif continues and names.is_run(folder) and config.resolve() != stored.resolve():
        implied += remembered_setup(
            Run(folder), config, first, early, keep_game=keep_game, keep_lessons=not curriculum
        )
    elif game in SCENES and not curriculum and not (named and first.environment_parameters):
        curriculum = _shipped(f"curricula/{game}")

    implied += _forget_launch(config)
    if play and _is_a_runs_own(config):
        implied += section("checkpoint_settings", lesson=None)
    if slow:
        implied += [*_REAL_TIME, *(section("env_settings", num_envs=1) if play else [])]
    if config == stored and start.resume:
        implied += section("checkpoint_settings", resume=True, initialize_from=None)

    decided = section(
        "checkpoint_settings", run_id=run_id, results_dir=start.results_dir, inference=play
    )
    if play:
        decided += section("checkpoint_settings", resume=False, force=False, initialize_from=None)
    if worker_id is not None:
        decided += section("env_settings", base_port=first.env_settings.base_port + worker_id)
    settings = load.load_config(
        config,
        curriculum=curriculum,
        sampler=sampler,
        overrides=[*implied, *overrides, *decided],
        quiet=quiet,
    )
    return Resolved(settings, [path for path in (config, curriculum, sampler) if path])


def _find_run_to_continue(default: Path, overrides: Sequence[Override]) -> RunSettings | None:
    """Return settings that only name a stored run, if the overrides resume or play one.

    The default config may be another project's. It is read only for where it keeps its runs.
    """
    data = read_file(default, Diagnostics())
    place = [
        Override((part, key), data[part][key])
        for part, key in _KEYS_THAT_NAME_THE_RUN
        if isinstance(data.get(part), dict) and key in data[part]
    ]
    for implied in (place, []):
        with contextlib.suppress(SettingsError):  # the full load reports a wrong override
            settings = load.load_config(overrides=[*implied, *overrides], quiet=True)
            start, folder = settings.checkpoint_settings, _run_folder(settings, overrides)
            exists = names.is_readable if start.inference else names.is_run
            stored = exists(folder) and (folder / names.CONFIGURATION).is_file()
            if stored and (start.resume or start.inference):
                return settings
    return None


def _default_config(overrides: Sequence[Override]) -> Path:
    game = str(dict(overrides).get(("env_settings", "env_path")))
    if game in SCENES:
        return shipped_path(f"config/{game}.yaml")
    if is_adapter(game):
        name = re.split(r"[:/]" if game.startswith("gym:") else r"[:.]", game)[-1]
        if tuned := _shipped(f"config/gym/{name}.yaml"):
            return tuned
    return Path(DEFAULT_CONFIG) if Path(DEFAULT_CONFIG).is_file() else shipped_path(DEFAULT_CONFIG)


def _shipped(relative: str) -> Path | None:
    path = shipped_path(relative)
    return path if path.exists() else None


def _is_safe_early(override: Override, named: Path | None) -> bool:
    """Leave out the overrides that may only fit files that are not yet chosen."""
    if named:
        return override.path[0] != "environment_parameters"
    return override.path[0] in ("checkpoint_settings", "env_settings")


def _is_a_runs_own(config: Path) -> bool:
    return config.name == names.CONFIGURATION and any(
        config.with_name(name).exists() for name in (names.RECORD, names.LOGS)
    )


def _forget_launch(config: Path) -> list[Override]:
    """Drop what a run's own file says about how it was last launched."""
    if not _is_a_runs_own(config):
        return []
    launch = section("checkpoint_settings", resume=False, force=False, inference=False)
    return [*launch, Override(("debug",), False)]


def _run_id(settings: RunSettings, overrides: Sequence[Override]) -> str:
    start, game = settings.checkpoint_settings, settings.env_settings.env_path
    typed = ("checkpoint_settings", "initialize_from") in dict(overrides)
    if start.inference and typed and start.initialize_from:
        return start.initialize_from  # the run whose models mlagents-learn would play
    if game and game in SCENES and "run_id" not in start.model_fields_set:
        return game
    return start.run_id


def _run_folder(settings: RunSettings, overrides: Sequence[Override]) -> Path:
    run_id = _run_id(settings, overrides)
    return names.run_path(settings.changed("checkpoint_settings", run_id=run_id))
