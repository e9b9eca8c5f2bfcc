"""Assemble the parts of a training run, and run it."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.api.kept import with_first_start
from trainers.api.setup import (
    Callback,
    Control,
    broadcast,
    closing_game,
    open_curriculum,
    open_game,
    seeded,
)
from trainers.console import ConsoleView, console_logging
from trainers.diagnosis.monitor import TrainingMonitor
from trainers.distributed.cluster import ray_session
from trainers.envs.base import Environment
from trainers.errors import SettingsError, require_package
from trainers.evaluation.background import BackgroundEvaluation
from trainers.rollout.collector import LocalCollector
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.runs.reader import Run
from trainers.runs.record.masking import player_logs
from trainers.runs.record.recorder import Recorder
from trainers.self_play.collector import SelfPlayCollector
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.load import check_plugins
from trainers.settings.options import with_api_messages
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.summaries import Summaries
from trainers.training.controller import Controller, Hook
from trainers.training.factory import TrainerFactory
from trainers.training.keeper import ModelKeeper
from trainers.training.rescoring import Rescoring

if TYPE_CHECKING:
    from mlagents_envs.base_env import BaseEnv
    from mlagents_envs.side_channel import SideChannel

    from trainers.distributed.collector import RemoteCollector
    from trainers.envs.unity.environment import UnityPlayers

logger = logging.getLogger(__name__)


class Editor:
    """Keeps the Unity Editor's port open from one launch to the next, so that no Play is missed."""

    def __init__(self) -> None:
        self._game: UnityPlayers | None = None

    def open(self, settings: RunSettings) -> Environment:
        """Listen for a launch's Play."""
        from trainers.envs.unity.environment import UnityPlayers  # other games need no gRPC

        if self._game:
            self._game.await_next_play()
        else:
            self._game = UnityPlayers(settings.env_settings, settings.engine_settings, log_dir=None)
        return self._game

    def close(self) -> None:
        """Free the port."""
        if self._game:
            self._game.close()


@with_api_messages
def train(
    settings: RunSettings,
    *,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    callbacks: Sequence[Callback] = (),
    stop: StopRequest | None = None,
    command: Sequence[str] = (),
    sources: Sequence[Path] = (),
    reward_functions: Mapping[str, Callable[..., object]] | None = None,
    termination_functions: Mapping[str, Callable[..., object]] | None = None,
    progress: bool | None = None,
    editor: Editor | None = None,
) -> Run:
    """Train every behavior of a game, and return the saved run.

    The game is `env`, which is closed afterwards, or else the one that the settings name.
    `command` and `sources` (the config and curriculum files) go into the run's record.
    `reward_functions` and `termination_functions` tell ensemble behaviors, by name, the outcome of
    an imagined step. `progress` shows the run as the command line does, by default in a notebook.
    With an `editor`, that is the game, and it stays open for a resume.
    """
    with closing_game(env), contextlib.ExitStack() as stack:
        settings = check_plugins(with_first_start(settings))
        settings = seeded(settings).changed("checkpoint_settings", inference=False)
        stop = stop or StopRequest()
        rewards, terminations = reward_functions or {}, termination_functions or {}
        own_code: list[object] = [each for each in callbacks if not isinstance(each, ConsoleView)]
        own_code += [*rewards.values(), *terminations.values()]
        if progress or (progress is None and _in_notebook()):
            stack.enter_context(console_logging(settings.debug))
            callbacks = [stack.enter_context(ConsoleView(settings)), *callbacks]
        _check_workers(settings, env, side_channels)

        # The run: its folder, and what it resumes from. All this can be refused with no game.
        folder = stack.enter_context(RunFolder(settings))
        saved = folder.restored.brains if folder.restored else {}
        factory = TrainerFactory(
            _threaded_for_workers(settings),
            saved,
            lambda: bool(stop.reason),
            rewards,
            terminations,
        )
        stack.callback(factory.close)
        curriculum = open_curriculum(settings, settings.checkpoint_settings.lesson)
        if folder.restored:
            curriculum.restore(folder.restored.curriculum)
        record = Recorder(
            folder.path,
            settings,
            command=command,
            sources=sources,
            callbacks=own_code,
            game_version=lambda: collector.package_version,
        )
        stack.enter_context(record)
        summaries = stack.enter_context(Summaries(folder.path, settings))

        # The game. TensorFlow loads while its players start.
        arguments = settings.env_settings.env_args
        log_dir = stack.enter_context(player_logs(folder.path, folder.log_dir, arguments))
        game = editor.open(settings) if editor else env
        collector = stack.enter_context(_collector(settings, game, side_channels, log_dir))
        factory.builder.load()
        self_play = SelfPlayCollector(collector, settings, saved)
        folder.restored, saved = None, {}  # or a replay buffer would be held twice

        # Hooks work inside the loop. Observers and callbacks hear its events.
        keeper = ModelKeeper(factory.learners, curriculum.state, folder, record)
        stack.callback(keeper.close)
        hooks: list[Hook] = [keeper]
        if settings.evaluation and _can_open_second_copy(settings, env, side_channels):
            evaluation = BackgroundEvaluation(settings, factory.learners, keeper, log_dir, stop)
            hooks.append(stack.enter_context(contextlib.closing(evaluation)))
        monitor = TrainingMonitor(lambda name: factory.learners[name].progress)
        hooks.append(monitor)
        control = Control(stop, summaries)
        emit = broadcast([record, summaries, monitor], callbacks, control)
        summaries.on_summary = broadcast([], callbacks, control)

        def checkpoint() -> Checkpoint:
            states = factory.states(record.model_metadata())
            return Checkpoint(self_play.add_to(states), curriculum.state())

        rescoring = Rescoring(self_play, factory.learners, curriculum, keeper, folder, stop)
        Controller(
            settings, self_play, factory, curriculum, folder, emit, checkpoint, rescoring, hooks
        ).run(stop)
    return Run(folder.path)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _can_open_second_copy(
    settings: RunSettings, env: object, side_channels: Sequence[object]
) -> bool:
    """Return whether `evaluation` is possible, and warn if it is not."""
    if env is not None or side_channels:
        reason = "a game with env= or side_channels"
    elif settings.env_settings.env_path is None:
        reason = "the Editor"
    else:
        return True
    logger.warning("evaluation cannot start a second copy of %s. Training reward decides.", reason)
    return False


def _check_workers(settings: RunSettings, env: object, side_channels: Sequence[object]) -> None:
    """Refuse what workers cannot do, before the run's folder is touched."""
    game = settings.env_settings
    if not game.workers:
        if game.on_cluster:
            logger.warning("The cluster at %s is not used without --workers.", game.ray_address)
        return
    if env is not None:
        reason = "the game given as env= is in this one. Name it in env_settings.env_path"
    elif side_channels:
        reason = "side_channels are in this one. Leave them out"
    elif game.env_path is None:
        reason = "cannot start the Editor. Name a build with --env"
    else:
        require_package("ray", "ray")
        return
    raise SettingsError(
        f"Workers start their games in other processes, and {reason}, or set --workers=0."
    ).suggest("To train without workers", "--workers=0")


def _threaded_for_workers(settings: RunSettings) -> RunSettings:
    """Turn `threaded` on if there are workers, which play on through updates as it does.

    The run stores the settings as they were given, so a resume with no workers is as before.
    """
    if not settings.env_settings.workers:
        return settings

    def threaded(behavior: BehaviorSettings) -> BehaviorSettings:
        return behavior.model_copy(update={"threaded": True})

    default = settings.fallback
    behaviors = {name: threaded(behavior) for name, behavior in settings.behaviors.items()}
    return settings.model_copy(
        update={"behaviors": behaviors, "default_settings": default and threaded(default)}
    )


@contextlib.contextmanager
def _collector(
    settings: RunSettings,
    env: "Environment | BaseEnv | None",
    side_channels: Sequence["SideChannel"],
    log_dir: Path,
) -> Iterator["LocalCollector | RemoteCollector"]:
    """Start the game, here or on workers."""
    if not settings.env_settings.workers:
        with open_game(settings, env, side_channels, log_dir) as game:
            yield LocalCollector(game)
        return
    with ray_session(settings.env_settings.ray_address):
        from trainers.distributed.collector import RemoteCollector  # needs Ray

        with contextlib.closing(RemoteCollector(settings, log_dir)) as collector:
            yield collector
