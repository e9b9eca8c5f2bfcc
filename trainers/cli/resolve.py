"""Decide which files a command line means, and resolve them with its options."""

import difflib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.flags import section, typed_overrides
from trainers.cli.main import COMMANDS
from trainers.envs.scenes.catalog import SCENES
from trainers.paths import typed_path
from trainers.runs import names
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.settings.shipped import shipped_path

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = "config/trainer_config.yaml"

# A capture frame rate of 0 lets Unity's clock follow the real one.
_WATCHABLE = [
    *section("engine_settings", time_scale=1, target_frame_rate=60, capture_frame_rate=0),
    *section("engine_settings", width=1280, height=720),
    *section("engine_settings", no_graphics=False, no_graphics_monitor=False),
]


class Resolved(NamedTuple):
    """A command line's settings, and the files that they came from."""

    settings: RunSettings
    sources: Sequence[Path]  # the config, then any curriculum and sampler file


def resolve(arguments: Arguments, *, play: bool = False, watch: bool = False) -> Resolved:
    """Load the settings. `play` rules out training, and `watch` also slows the game down."""
    game, named = game_and_config(arguments)
    typed = typed_overrides(arguments, game)
    config = named or _default_config(game)
    curriculum, sampler = arguments.path("--curriculum"), arguments.path("--sampler")

    # The file may itself name the game, the run and the mode, and those decide what else is read.
    safe = [*_forget_launch(config), *(each for each in typed if _is_safe_early(each, named))]
    first = load_settings(
        config, curriculum=curriculum, sampler=sampler, overrides=safe, quiet=True
    )
    start, scene = first.checkpoint_settings, first.env_settings.env_path
    in_file = start.inference and not arguments["--train"]
    play = bool(play or watch or arguments["--inference"] or in_file)
    run_id = _run_id(arguments, first, play)
    stored = names.run_path(_renamed(first, run_id)) / names.CONFIGURATION
    if not named and (play or start.resume) and stored.is_file():
        config = stored
    elif scene in SCENES and not curriculum and not (named and first.environment_parameters):
        curriculum = _shipped(f"curricula/{scene}")

    implied = _forget_launch(config)
    if play and _is_a_runs_own(config):
        implied += section("checkpoint_settings", lesson=None)
    if watch or arguments["--slow"]:
        implied += [*_WATCHABLE, *(section("env_settings", num_envs=1) if play else [])]
    if config == stored and start.resume:
        implied += section("checkpoint_settings", resume=True, initialize_from=None)

    decided = section(
        "checkpoint_settings", run_id=run_id, results_dir=start.results_dir, inference=play
    )
    if play:
        decided += section("checkpoint_settings", resume=False, force=False, initialize_from=None)
    if (worker := arguments.number("--worker-id", int)) is not None:
        decided += section("env_settings", base_port=first.env_settings.base_port + worker)
    settings = load_settings(
        config, curriculum=curriculum, sampler=sampler, overrides=[*implied, *typed, *decided]
    )
    if settings.env_settings.env_path is None and (worker or arguments["--base-port"]):
        logger.warning("The Editor always uses port %d.", settings.env_settings.editor_port)
    if settings.debug:
        logging.getLogger("trainers").setLevel(logging.DEBUG)
    sources = [path for path in (config, curriculum, sampler) if path]
    logger.info("Settings: %s", ", ".join(str(_shortened(path)) for path in sources))
    return Resolved(settings, sources)


def is_config(word: str) -> bool:
    """Tell whether a first word names a config file and not a game."""
    return word.lower().endswith((".yaml", ".yml"))


def game_and_config(arguments: Arguments) -> tuple[str | None, Path | None]:
    """Give the game and the config that the first word, `--env` and `--config` name."""
    word, game, config = arguments["<target>"], arguments["--env"], arguments.path("--config")
    if word is None:
        return game, config
    if word in COMMANDS:
        raise UsageError(f"Put {word!r} before the options. For a build, write ./{word}")
    if is_config(word):
        if config:
            raise UsageError(f"Two configs are named: {word!r} and {str(config)!r}.")
    elif game is None:
        _refuse_misspelling(word)
        return word, config
    elif config or not Path(word).is_file():  # mlagents-learn takes a config of any name
        raise UsageError(f"Two games are named: {word!r} and {game!r}.")
    return game, typed_path(word)


def _refuse_misspelling(word: str) -> None:
    """Catch a bare word that is near a scene's or a command's name, and is no build here."""
    if word in SCENES or not re.fullmatch(r"[\w-]+", word) or any(Path().glob(f"{word}*")):
        return
    if near := difflib.get_close_matches(word.lower(), [*SCENES, *COMMANDS], n=1, cutoff=0.75):
        raise UsageError(f"There is no scene, command or build {word!r}. Did you mean {near[0]}?")


def _default_config(game: str | None) -> Path:
    if game in SCENES:
        return shipped_path(f"config/{game}.yaml")
    if game and game.startswith(("gym:", "pettingzoo:")):
        name = re.split(r"[:/]" if game.startswith("gym:") else r"[:.]", game)[-1]
        if tuned := _shipped(f"config/gym/{name}.yaml"):
            return tuned
    return Path(DEFAULT_CONFIG) if Path(DEFAULT_CONFIG).is_file() else shipped_path(DEFAULT_CONFIG)


def _shipped(relative: str) -> Path | None:
    path = shipped_path(relative)
    return path if path.exists() else None


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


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


def _run_id(arguments: Arguments, settings: RunSettings, play: bool) -> str:
    start, game = settings.checkpoint_settings, settings.env_settings.env_path
    if play and arguments["--initialize-from"] and start.initialize_from:
        return start.initialize_from  # the run whose models mlagents-learn would play
    if game and game in SCENES and "run_id" not in start.model_fields_set:
        return game
    return start.run_id


def _renamed(settings: RunSettings, run_id: str) -> RunSettings:
    start = settings.checkpoint_settings.model_copy(update={"run_id": run_id})
    return settings.model_copy(update={"checkpoint_settings": start})
