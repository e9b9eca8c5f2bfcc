"""Open the game that the settings name. Each kind is imported only when it is asked for."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.envs.base import Environment
from trainers.envs.scenes.catalog import SCENES
from trainers.errors import SettingsError, require_package
from trainers.settings.run import EnvSettings, RunSettings
from trainers.settings.secrets import PLACEHOLDER, SECRETS

if TYPE_CHECKING:
    from mlagents_envs.side_channel import SideChannel

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def is_adapter(game: str | None) -> bool:
    """Return whether `game` is a Gymnasium or PettingZoo task."""
    return game is not None and game.startswith(("gym:", "pettingzoo:"))


def is_unity(game: str | None) -> bool:
    """Return whether `game` is a build or the Editor, and not one that runs inside Python."""
    return game is None or not (game in SCENES or is_adapter(game))


def open_environment(
    settings: RunSettings,
    *,
    log_dir: Path | None,
    side_channels: Sequence["SideChannel"] = (),
    first_player: int = 0,
) -> Environment:
    """Open `env_settings.env_path`.

    It is `gym:ID`, `pettingzoo:MODULE`, a scene's name, the path of a Unity build, or None for
    the Editor. Only Unity has side channels, and logs to write in `log_dir`, which are
    numbered from `first_player`.
    """
    env = settings.env_settings
    game = env.env_path
    if missing := PLACEHOLDER.search(" ".join(env.env_args or ())):
        raise SettingsError(
            f"env_args holds {missing[0]}, which stands for arguments that are kept only in a "
            f"run's {SECRETS} folder. Give the game's arguments again with --env-args"
        )
    if game is None or is_unity(game):
        from trainers.envs.unity.environment import UnityPlayers

        return UnityPlayers(
            env,
            settings.engine_settings,
            log_dir=log_dir,
            side_channels=side_channels,
            may_quit=settings.checkpoint_settings.inference,
            first_player=first_player,
        )
    if side_channels:
        names = ", ".join(type(channel).__name__ for channel in side_channels)
        raise SettingsError(f"{game} is not a Unity game, so it cannot use side channels ({names})")
    return _open_scene(game, env) if game in SCENES else _open_adapter(game, env)


def _open_scene(name: str, env: EnvSettings) -> Environment:
    from trainers.envs.scenes.environment import SceneEnvironment

    if env.env_args:
        raise SettingsError(
            f"The scene {name} takes no --env-args. For a Unity build of that name, write ./{name}"
        )
    return SceneEnvironment(name, env.seed, copies=env.num_envs)


def _open_adapter(game: str, env: EnvSettings) -> Environment:
    extra, _, name = game.partition(":")
    arguments = parse_arguments(env.env_args or ())
    if extra == "gym":
        require_package("gymnasium", extra)
        from trainers.envs.gym import GymEnvironment

        return GymEnvironment(name, env.seed, env.num_envs, arguments)
    require_package("pettingzoo", extra)
    from trainers.envs.pettingzoo import PettingZooEnvironment

    return PettingZooEnvironment(name, env.seed, env.num_envs, arguments)


def parse_arguments(words: Sequence[str]) -> dict[str, object]:
    """Read `--env-args` as `key=value`: a Python literal, `true`, `false`, `null`, or text."""
    arguments = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key.isidentifier():
            raise SettingsError(
                f"--env-args for this game are key=value pairs, such as gravity=-5.0: got {word!r}"
            )
        arguments[key] = _parse_value(text)
    return arguments


def _parse_value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _CONSTANTS.get(text.lower(), text)
