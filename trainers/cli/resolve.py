"""Turn a command line's first word and options into a request for settings."""

import difflib
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.flags import typed_overrides
from trainers.cli.main import COMMANDS
from trainers.envs.scenes.catalog import SCENES
from trainers.settings.overrides import section
from trainers.settings.paths import typed_path

if TYPE_CHECKING:
    from trainers.api.resolve import Resolved

logger = logging.getLogger(__name__)


def resolve(arguments: Arguments, *, play: bool = False, watch: bool = False) -> "Resolved":
    """Load the settings. `play` rules out training, and `watch` also slows the game down."""
    game, config = game_and_config(arguments)
    overrides, worker = typed_overrides(arguments, game), arguments.number("--worker-id", int)
    if play or watch or arguments["--inference"] or arguments["--train"]:
        inference = bool(play or watch or arguments["--inference"])
        overrides += section("checkpoint_settings", inference=inference)

    from trainers.api.resolve import resolve_settings  # which --help need not wait for

    settings, sources = resolved = resolve_settings(
        config,
        arguments.path("--curriculum"),
        arguments.path("--sampler"),
        overrides,
        slow=bool(watch or arguments["--slow"]),
        worker_id=worker,
        keep_game=bool(play or arguments["--config"]),
    )
    if settings.env_settings.env_path is None and (worker or arguments["--base-port"]):
        logger.warning("The Editor always uses port %d.", settings.env_settings.editor_port)
    if settings.debug:
        logging.getLogger("trainers").setLevel(logging.DEBUG)
    logger.info("Settings: %s", ", ".join(str(_shortened(path)) for path in sources))
    return resolved


def is_config(word: str) -> bool:
    """Return whether a first word names a config file and not a game."""
    return word.lower().endswith((".yaml", ".yml"))


def game_and_config(arguments: Arguments) -> tuple[str | None, Path | None]:
    """Return the game and the config that the first word, `--env` and `--config` name."""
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


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
