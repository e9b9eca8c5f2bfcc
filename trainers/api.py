"""The Python API, which the command line uses too. Only `train` imports TensorFlow."""

import contextlib
import importlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import trainers.envs.unity.messages  # noqa: F401 (lets users import mlagents_envs)
from trainers.brains.given import load_models, load_rival
from trainers.brains.staff import Staff
from trainers.control import Callback, Control
from trainers.controller import Controller
from trainers.curriculum import Curriculum
from trainers.envs.base import Environment, GameClosed, PlayerStep
from trainers.envs.launch import open_environment
from trainers.errors import ModelError, OutputError
from trainers.events import Event, Finished, Observer
from trainers.playback import play_models
from trainers.report.curves import load_curves
from trainers.rivals.league import League
from trainers.rivals.match import WinRate, play_matches
from trainers.rollout.collector import Collector, LocalCollector
from trainers.rollout.harvest import Harvest
from trainers.rollout.idle import idle_actions
from trainers.rollout.model_policy import ModelPolicy
from trainers.runs.durable import write_atomically
from trainers.runs.early_stop import EarlyStop
from trainers.runs.folder import RunFolder
from trainers.runs.layout import Which
from trainers.runs.names import CONFIGURATION, brain_folder, is_run, run_path
from trainers.runs.record import Recorder
from trainers.runs.run import Run, load_run
from trainers.runs.stop import StopRequest
from trainers.runs.summaries import Summaries
from trainers.scoring import Score, score_behaviors
from trainers.settings.load import load_settings
from trainers.settings.overrides import parse_override
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec
from trainers.state import Checkpoint

if TYPE_CHECKING:
    from mlagents_envs.base_env import BaseEnv
    from mlagents_envs.side_channel import SideChannel

__all__ = [
    "Control",
    "Run",
    "Score",
    "StopRequest",
    "WinRate",
    "evaluate",
    "evaluate_against",
    "export",
    "inspect_game",
    "load_curves",
    "load_policy",
    "load_run",
    "load_settings",
    "parse_override",
    "play",
    "train",
]

logger = logging.getLogger(__name__)

INSPECTION_SECONDS = 3.0  # how long to go on looking for behaviors after the latest new one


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
) -> Run:
    """Train every behavior of a game, and return the saved run.

    The game is `env`, which is closed afterwards, or else the one that the settings name.
    `command` and `sources` (the config and curriculum files) go into the run's record.
    `reward_functions` gives ensemble brains, by name, the reward of an imagined step.
    """
    with _closing(env), contextlib.ExitStack() as stack:
        settings = _changed(_seeded(_continued(settings)), "checkpoint_settings", inference=False)
        stop = stop or StopRequest()
        games: list[Environment] = []
        folder = stack.enter_context(RunFolder(settings))
        saved = folder.restored.brains if folder.restored else {}
        staff = Staff(settings, saved, lambda: bool(stop.reason), reward_functions or {})
        stack.callback(staff.close)
        curriculum = _curriculum(settings, settings.checkpoint_settings.lesson)
        if folder.restored:
            curriculum.restore(folder.restored.curriculum)
        record = Recorder(
            folder.path,
            settings,
            command=command,
            sources=sources,
            game_version=lambda: getattr(games[0], "package_version", None),
        )
        stack.enter_context(record)
        summaries = stack.enter_context(Summaries(folder.path, settings))
        games.append(stack.enter_context(_game(settings, env, side_channels, folder.log_dir)))
        importlib.import_module("trainers.brains.learner")  # TensorFlow loads while players start

        observers: list[Observer] = [record, summaries, EarlyStop(settings, stop)]
        emit = _broadcast(observers, callbacks, Control(stop, summaries))
        league = League(LocalCollector(games[0]), settings, saved)

        def checkpoint() -> Checkpoint:
            brains = staff.states(record.model_metadata(), curriculum.lesson_start)
            return Checkpoint(league.add_to(brains), curriculum.state())

        Controller(settings, league, staff, curriculum, folder, emit, checkpoint).run(stop)
    return Run(folder.path)


def play(
    settings: RunSettings,
    *,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    callbacks: Sequence[Callback] = (),
    stop: StopRequest | None = None,
    record: Path | None = None,
) -> None:
    """Play a run's saved models, in its saved lessons or in `lesson`, until told to stop.

    With `record`, each behavior's episodes are written to a `.demo` file in that folder.
    """
    stop = stop or StopRequest()
    emit = _broadcast([], callbacks, Control(stop, None))
    with _playing(settings, checkpoint, lesson, env, side_channels, emit, stop, record) as playing:
        for _harvest in playing.harvests:
            pass
    emit(Finished(stop.reason or "", complete=True))


def evaluate(
    settings: RunSettings,
    *,
    episodes: int = 100,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    stop: StopRequest | None = None,
) -> dict[str, Score]:
    """Score a run's saved models over a number of episodes of each behavior."""
    stop = stop or StopRequest()
    with _playing(
        settings, checkpoint, lesson, env, side_channels, lambda _: None, stop
    ) as playing:
        patience = settings.env_settings.timeout_wait
        return score_behaviors(playing.harvests, playing.models, episodes, patience)


def evaluate_against(
    settings: RunSettings,
    rival: Path | Mapping[str, Path],
    *,
    episodes: int = 100,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    stop: StopRequest | None = None,
) -> WinRate:
    """Play a run's saved models against a rival: one `.onnx` file, or a file for each behavior."""
    stop = stop or StopRequest()
    with _closing(env):
        settings = _seeded(settings)
        theirs = load_rival(settings, rival)
        with _playing(
            settings, checkpoint, lesson, env, side_channels, lambda _: None, stop
        ) as playing:
            return play_matches(*playing, theirs, episodes)


def load_policy(path: str | Path, *, deterministic: bool = False, seed: int = 0) -> ModelPolicy:
    """Open an `.onnx` model, ours or Unity's, to act with from Python."""
    return ModelPolicy(Path(path), deterministic=deterministic, seed=seed)


def export(run: Run, *, checkpoint: Which = None, output: Path | None = None) -> dict[str, Path]:
    """Write each brain's `.onnx` file into `output`, which is the run's folder by default.

    The file of any checkpoint but the latest has its step in its name.
    """
    paths = {}
    for behavior, state in run.checkpoint(checkpoint).brains.items():
        model = state.model
        if model is None:  # exporting failed in training
            from trainers.brains.learner import rebuild_model

            model = rebuild_model(behavior, state)
        suffix = "" if checkpoint is None else f"-{state.step}"
        name = f"{brain_folder(run.path, behavior).name}{suffix}.onnx"
        paths[behavior] = path = Path(output or run.path, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, model)
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}") from error
    return paths


def inspect_game(
    settings: RunSettings, *, stop: StopRequest | None = None
) -> dict[str, BehaviorSpec]:
    """Run a game for a few seconds with idle agents, and return the behaviors that it shows."""
    stop, deadline = stop or StopRequest(), float("inf")
    specs: dict[str, BehaviorSpec] = {}
    with _game(_seeded(settings), None, (), None) as game, contextlib.suppress(GameClosed):
        while not stop.reason and time.monotonic() < deadline:
            for step in game.poll(0.05):
                if isinstance(step, PlayerStep):
                    for part in step.behaviors:
                        if part.behavior.name not in specs:
                            specs[part.behavior.name] = part.spec
                            deadline = time.monotonic() + INSPECTION_SECONDS
                    game.act(step.player, idle_actions(step))
    return specs


def _continued(settings: RunSettings) -> RunSettings:
    """On a resume, keep the seed that the run was given and the run that it started from."""
    path = run_path(settings)
    if not (
        settings.checkpoint_settings.resume and is_run(path) and (path / CONFIGURATION).exists()
    ):
        return settings
    stored = Run(path).settings
    origin = stored.checkpoint_settings.initialize_from
    settings = _changed(settings, "checkpoint_settings", initialize_from=origin)
    if settings.env_settings.seed != -1:
        return settings
    return _changed(settings, "env_settings", seed=stored.env_settings.seed)


def _seeded(settings: RunSettings) -> RunSettings:
    if settings.env_settings.seed != -1:
        return settings
    seed = secrets.randbelow(10_000)
    logger.info("Seed: %d", seed)
    return _changed(settings, "env_settings", seed=seed)


def _changed(settings: RunSettings, section: str, **values: object) -> RunSettings:
    changed = getattr(settings, section).model_copy(update=values)
    return settings.model_copy(update={section: changed})


def _curriculum(settings: RunSettings, lesson: int | None) -> Curriculum:
    return Curriculum(settings.environment_parameters, settings.env_settings.seed, lesson)


def _closing(env: Any) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if env is None else contextlib.closing(env)


def _game(
    settings: RunSettings, env: Any, side_channels: Sequence["SideChannel"], log_dir: Path | None
) -> contextlib.AbstractContextManager[Environment]:
    """Start the settings' game for the length of a `with` block, or else adapt the user's."""
    if env is None:
        return _closing(open_environment(settings, log_dir=log_dir, side_channels=side_channels))
    if side_channels:
        raise ValueError("side_channels are for a game that Brainyard starts, not for env=.")
    if hasattr(env, "behavior_specs"):
        from trainers.envs.base_env import BaseEnvAdapter

        env = BaseEnvAdapter(env)
    return contextlib.nullcontext(env)


def _broadcast(
    observers: Sequence[Observer], callbacks: Sequence[Callback], control: Control
) -> Observer:
    def emit(event: Event) -> None:
        for observer in observers:
            observer(event)
        for callback in callbacks:
            callback(event, control)

    return emit


class _Playing(NamedTuple):
    harvests: Iterator[Harvest]
    collector: Collector
    models: Mapping[str, ModelPolicy]


@contextlib.contextmanager
def _playing(
    settings: RunSettings,
    checkpoint: Which,
    lesson: int | None,
    env: "Environment | BaseEnv | None",
    side_channels: Sequence["SideChannel"],
    emit: Observer,
    stop: StopRequest,
    record: Path | None = None,
) -> Iterator[_Playing]:
    """Start the game with a run's models."""
    with _closing(env):
        settings = _changed(_seeded(settings), "checkpoint_settings", inference=True)
        curriculum, saved, path = _curriculum(settings, lesson), {}, run_path(settings)
        if is_run(path) or checkpoint is not None or not settings.checkpoint_settings.models:
            run = load_run(path)
            saved = run.models(checkpoint)
            if lesson is None:
                curriculum.restore(run.checkpoint(checkpoint).curriculum)
        if not (models := load_models(settings, saved)):
            raise ModelError(f"{path} has no model to play. `export` makes them from a checkpoint.")
        with _game(settings, env, side_channels, None) as game, _recorded(game, record) as played:
            collector = LocalCollector(played)
            yield _Playing(
                play_models(collector, models, curriculum, emit, stop), collector, models
            )


def _recorded(
    game: Environment, folder: Path | None
) -> contextlib.AbstractContextManager[Environment]:
    if folder is None:
        return contextlib.nullcontext(game)
    from trainers.envs.unity.recorder import DemoRecorder

    return DemoRecorder(game, folder)
