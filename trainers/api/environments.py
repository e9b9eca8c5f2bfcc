"""A game as an environment for other libraries. Nothing here imports TensorFlow."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainers.api.setup import open_curriculum, seeded
from trainers.envs.base import Environment
from trainers.envs.launch import is_adapter, open_environment
from trainers.errors import SettingsError, require_package
from trainers.settings.load import load_config
from trainers.settings.options import with_api_messages
from trainers.settings.overrides import Overrides, as_overrides, section

if TYPE_CHECKING:
    from gymnasium.vector import AutoresetMode
    from mlagents_envs.side_channel import SideChannel

    from trainers.envs.wrappers.pettingzoo import UnityParallelEnv
    from trainers.envs.wrappers.synchronized import SynchronizedGame


@with_api_messages
def gym_env(
    game: str | Path | None,
    *,
    single: bool = False,
    behavior: str | None = None,
    autoreset_mode: "str | AutoresetMode" = "NextStep",
    overrides: Overrides = (),
    side_channels: Sequence["SideChannel"] = (),
) -> Any:
    """Open a build, a scene or with None the Editor as a `VectorEnv`, or if `single` an `Env`."""
    require_package("gymnasium", "gym")
    from trainers.envs.wrappers.gym import UnityEnv, UnityVectorEnv

    with _opened(game, behavior, overrides, side_channels, restarts=True) as opened:
        return UnityEnv(opened) if single else UnityVectorEnv(opened, autoreset_mode)


@with_api_messages
def pettingzoo_env(
    game: str | Path | None,
    *,
    overrides: Overrides = (),
    side_channels: Sequence["SideChannel"] = (),
) -> "UnityParallelEnv":
    """Open a build, a scene or with None the Editor as a `ParallelEnv`."""
    require_package("pettingzoo", "pettingzoo")
    from trainers.envs.wrappers.pettingzoo import UnityParallelEnv

    with _opened(game, None, overrides, side_channels, restarts=False) as opened:
        return UnityParallelEnv(opened)


@contextlib.contextmanager
def _opened(
    game: str | Path | None,
    behavior: str | None,
    overrides: Overrides,
    side_channels: Sequence["SideChannel"],
    *,
    restarts: bool,
) -> Iterator["SynchronizedGame"]:
    """Start the game, and close it again only if the block fails."""
    from trainers.envs.wrappers.synchronized import SynchronizedGame

    path = None if game is None else str(game)
    if is_adapter(path):
        raise SettingsError(f"{game} is not a Unity game. Make it with its own library.")
    named = [*section("env_settings", env_path=path), *as_overrides(overrides)]
    first = seeded(load_config(overrides=named))

    def launch(seed: int | None) -> Environment:
        settings = first if seed is None else first.changed("env_settings", seed=seed % 2**31)
        opened = open_environment(settings, log_dir=None, side_channels=side_channels)
        lesson = settings.checkpoint_settings.lesson
        opened.set_parameters(open_curriculum(settings, lesson).parameters())
        return opened

    players, can_reseed = first.env_settings.num_envs, game is not None
    opened = SynchronizedGame(launch, players, behavior, restarts=restarts, can_reseed=can_reseed)
    try:
        yield opened
    except BaseException:
        opened.close()
        raise
