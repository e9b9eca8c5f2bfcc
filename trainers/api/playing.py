"""Running a game without learning: to watch, to score, or to see what it holds."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trainers.api.callbacks import Callback, Control
from trainers.api.errors import with_api_messages
from trainers.api.setup import broadcast, closing_game, open_curriculum, open_game, seeded
from trainers.envs.base import Environment, GameClosed, PlayerStep, idle_actions
from trainers.errors import ModelError, OutputError
from trainers.errors.advice import command_line
from trainers.evaluation.scoring import Score, WinRate, play_matches, score_behaviors
from trainers.evaluation.session import play_models
from trainers.evaluation.video import VideoRecorder
from trainers.evaluation.watchdog import Watchdog
from trainers.events import Finished, Observer
from trainers.policies.model import ModelPolicy
from trainers.policies.model_files import load_models, load_opponent
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult
from trainers.runs.layout import Which
from trainers.runs.ml_agents import MLAgentsRun
from trainers.runs.names import is_readable, run_path
from trainers.runs.run import load_run
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec
from trainers.stop import StopRequest

if TYPE_CHECKING:
    from mlagents_envs.base_env import BaseEnv
    from mlagents_envs.side_channel import SideChannel

INSPECTION_SECONDS = 3.0  # how long to go on looking for behaviors after the latest new one


@with_api_messages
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
    video: Path | None = None,
) -> None:
    """Play a run's saved models, in its saved lessons or in `lesson`, until told to stop.

    With `record`, each behavior's episodes are written to a `.demo` file in that folder. With
    `video`, playing ends once that GIF is full.
    """
    stop = stop or StopRequest()
    emit = broadcast([], callbacks, Control(stop, None))
    with (
        closing_game(env),
        _playing(
            settings, checkpoint, lesson, env, side_channels, emit, stop, record, video
        ) as playing,
    ):
        for _collected in playing.results:
            if playing.video and playing.video.full:
                stop.request("the video is complete")
    emit(Finished(stop.reason or "", complete=True))


@with_api_messages
def evaluate(
    settings: RunSettings,
    *,
    episodes: int = 100,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    stop: StopRequest | None = None,
    video: Path | None = None,
) -> dict[str, Score]:
    """Score a run's saved models over a number of episodes of each behavior."""
    stop = stop or StopRequest()
    with (
        closing_game(env),
        _playing(
            settings, checkpoint, lesson, env, side_channels, lambda _: None, stop, video=video
        ) as playing,
    ):
        timeout = settings.env_settings.timeout_wait
        watchdog = Watchdog(playing.collector, timeout)
        return score_behaviors(playing.results, playing.models, episodes, timeout, watchdog)


@with_api_messages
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
    video: Path | None = None,
) -> WinRate:
    """Play a run's saved models against `rival`: one `.onnx` file, or one for each behavior."""
    stop = stop or StopRequest()
    with closing_game(env):
        settings = seeded(settings)
        opponents = load_opponent(settings, rival)
        with _playing(
            settings, checkpoint, lesson, env, side_channels, lambda _: None, stop, video=video
        ) as playing:
            watchdog = Watchdog(playing.collector, settings.env_settings.timeout_wait)
            return play_matches(
                playing.results, playing.collector, playing.models, opponents, episodes, watchdog
            )


@with_api_messages
def inspect_game(
    settings: RunSettings, *, stop: StopRequest | None = None
) -> dict[str, BehaviorSpec]:
    """Run a game for a few seconds with idle agents, and return the behaviors that it shows."""
    stop, deadline = stop or StopRequest(), float("inf")
    specs: dict[str, BehaviorSpec] = {}
    with open_game(seeded(settings), None, (), None) as game, contextlib.suppress(GameClosed):
        while not stop.reason and time.monotonic() < deadline:
            for step in game.poll(0.05):
                if isinstance(step, PlayerStep):
                    for part in step.behaviors:
                        if part.behavior.name not in specs:
                            specs[part.behavior.name] = part.spec
                            deadline = time.monotonic() + INSPECTION_SECONDS
                    game.act(step.player, idle_actions(step))
    return specs


class _Playing(NamedTuple):
    results: Iterator[CollectResult]
    collector: LocalCollector
    models: Mapping[str, ModelPolicy]
    video: VideoRecorder | None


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
    video: Path | None = None,
) -> Iterator[_Playing]:
    """Start the game with a run's models. The caller closes `env`."""
    settings = seeded(settings).changed("checkpoint_settings", inference=True)
    curriculum, saved, path = open_curriculum(settings, lesson), {}, run_path(settings)
    if is_readable(path) or checkpoint is not None or not settings.checkpoint_settings.models:
        run = load_run(path)
        saved = run.models(checkpoint)
        if lesson is None and isinstance(run, MLAgentsRun):
            curriculum.go_to(run.lessons)
        elif lesson is None:
            kept = run.policies(checkpoint)
            curriculum.restore(kept.curriculum)
    if not (models := load_models(settings, saved)):
        export = command_line(["export", str(path)])
        raise ModelError(
            f"{path} has no model to play. To make them from a checkpoint:\n  {export}"
        )
    if video:
        settings = _for_video(settings, video)
    with contextlib.ExitStack() as stack:
        game = stack.enter_context(open_game(settings, env, side_channels, None))
        recorder = stack.enter_context(VideoRecorder(game, video)) if video else None
        game = recorder or game
        if record:
            from trainers.demos.recorder import DemoRecorder

            game = stack.enter_context(DemoRecorder(game, record))
        collector = LocalCollector(game)
        collector.set_parameters(curriculum.parameters(), curriculum.stage)
        results = play_models(collector, models, curriculum, emit, stop)
        yield _Playing(results, collector, models, recorder)


def _for_video(settings: RunSettings, video: Path) -> RunSettings:
    """Check the file's name before the game starts, and have the game draw."""
    if Path(video).suffix.lower() != ".gif":
        raise OutputError(f"A video is a GIF, so {video} should end in .gif")
    game = settings.env_settings
    if (game.env_path or "").startswith("gym:"):
        arguments = (*(game.env_args or ()), "render_mode=rgb_array")
        return settings.changed("env_settings", env_args=arguments)
    return settings.changed("engine_settings", no_graphics=False)
