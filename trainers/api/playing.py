"""Running a game without learning: to watch, to score, to explain, or to see what it holds."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from trainers.api.setup import (
    Callback,
    Control,
    broadcast,
    closing_game,
    open_curriculum,
    open_game,
    seeded,
)
from trainers.envs.base import Environment, GameClosed
from trainers.errors import ModelError, OutputError
from trainers.errors.advice import command_line
from trainers.evaluation.matches import WinRate, note_behaviors
from trainers.evaluation.scoring import Score
from trainers.evaluation.session import Models, Session
from trainers.evaluation.video import VideoRecorder
from trainers.events import Finished
from trainers.explain.analysis import Explanation, analyze
from trainers.explain.page import render_explanation
from trainers.policies.model import ModelPolicy, behavior_seeds, load_models, load_opponent
from trainers.policies.random import IdlePolicy, RandomPolicy
from trainers.report.html import check_output, write_page
from trainers.rollout.nan_guard import BadValuesError
from trainers.rollout.results import NewBehavior
from trainers.runs.ml_agents import MLAgentsRun
from trainers.runs.names import is_readable, run_path
from trainers.runs.run import load_run
from trainers.runs.store import Which
from trainers.settings.options import with_api_messages
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum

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
    opened = _opened(settings, checkpoint, lesson, env, side_channels, stop, video, record)
    with closing_game(env), opened as (session, models, recorder):
        for _collected in session.play(models, emit):
            if recorder and recorder.full:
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
    opened = _opened(settings, checkpoint, lesson, env, side_channels, stop, video)
    with closing_game(env), opened as (session, models, _):
        return session.score(models, models, episodes, _former_behaviors(settings, models))


@with_api_messages
def evaluate_against(
    settings: RunSettings,
    rival: Path | Mapping[str, Path] | Literal["random"],
    *,
    episodes: int = 100,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    stop: StopRequest | None = None,
    video: Path | None = None,
) -> WinRate:
    """Play a run's saved models against one `.onnx` file, one for each behavior, or "random"."""
    with closing_game(env):
        settings = seeded(settings)
        theirs = None if rival == "random" else load_opponent(settings, rival)
        opened = _opened(settings, checkpoint, lesson, env, side_channels, stop, video)
        with opened as (session, ours, _):
            rng = np.random.default_rng(behavior_seeds(settings, "random"))
            at_random = {name: RandomPolicy(own.actions, rng) for name, own in ours.items()}
            return session.match(ours, at_random if theirs is None else theirs, episodes)


@with_api_messages
def explain(
    settings: RunSettings,
    *,
    episodes: int = 50,
    seconds: float = 120.0,
    output: Path | str | None = None,
    checkpoint: Which = None,
    lesson: int | None = None,
    env: "Environment | BaseEnv | None" = None,
    side_channels: Sequence["SideChannel"] = (),
    stop: StopRequest | None = None,
) -> dict[str, Explanation]:
    """Find the inputs that a run's saved models rely on, in at most `seconds` of play.

    With `output`, also write a page that shows them, with a few episodes step by step.
    """
    with closing_game(env):
        if output:
            check_output(typed_path(output))
        opened = _opened(settings, checkpoint, lesson, env, side_channels, stop)
        with opened as (session, models, _):
            rated = list(filter(settings.uses_self_play, models))
            former = _former_behaviors(settings, models)
            analyses = analyze(session, models, episodes, seconds, rated, former)
    if output:
        page = render_explanation(settings.checkpoint_settings.run_id, analyses)
        write_page(typed_path(output), page)
    return {name: each.explanation for name, each in analyses.items()}


@with_api_messages
def inspect_game(
    settings: RunSettings, *, stop: StopRequest | None = None
) -> dict[str, BehaviorSpec]:
    """Run a game for a few seconds with idle agents, and return the behaviors that it shows."""
    return {each.behavior: each.spec for each in find_behaviors(settings, stop)}


def find_behaviors(settings: RunSettings, stop: StopRequest | None = None) -> list[NewBehavior]:
    """Run a game with idle agents, until no new behavior has appeared for a few seconds."""
    found: dict[str, NewBehavior] = {}
    deadline, timeout = math.inf, settings.env_settings.timeout_wait
    with (
        open_game(seeded(settings), None, (), None) as game,
        contextlib.suppress(GameClosed, BadValuesError),
    ):
        session = Session(game, Curriculum({}, 0), timeout, stop or StopRequest())
        for collected in session.steps(lambda new: IdlePolicy(new.spec.actions)):
            note_behaviors(found, collected)
            if collected.new_behaviors:
                deadline = time.monotonic() + INSPECTION_SECONDS
            if time.monotonic() >= deadline:
                break
    return list(found.values())


@contextlib.contextmanager
def _opened(
    settings: RunSettings,
    checkpoint: Which,
    lesson: int | None,
    env: "Environment | BaseEnv | None",
    side_channels: Sequence["SideChannel"],
    stop: StopRequest | None,
    video: Path | None = None,
    record: Path | None = None,
) -> Iterator[tuple[Session, dict[str, ModelPolicy], VideoRecorder | None]]:
    """Load a run's models, and start the game in the run's lessons. The caller closes `env`."""
    settings = seeded(settings).changed("checkpoint_settings", inference=True)
    models, curriculum = _saved(settings, checkpoint, lesson)
    if video:
        settings = _for_video(settings, video)
    with contextlib.ExitStack() as stack:
        game = stack.enter_context(open_game(settings, env, side_channels, None))
        recorder = stack.enter_context(VideoRecorder(game, video)) if video else None
        game = recorder or game
        if record:
            from trainers.demos.recorder import DemoRecorder

            game = stack.enter_context(DemoRecorder(game, record))
        timeout = settings.env_settings.timeout_wait
        session = Session(game, curriculum, timeout, stop or StopRequest(), allow_partial=True)
        yield session, models, recorder


def _saved(
    settings: RunSettings, checkpoint: Which, lesson: int | None
) -> tuple[dict[str, ModelPolicy], Curriculum]:
    """Return the models to play, and the curriculum in `lesson` or else where the run left it."""
    curriculum, saved, path = open_curriculum(settings, lesson), {}, run_path(settings)
    if is_readable(path) or checkpoint is not None or not settings.checkpoint_settings.models:
        run = load_run(path)
        saved = run.models(checkpoint)
        if lesson is None and isinstance(run, MLAgentsRun):
            curriculum.go_to(run.lessons)
        elif lesson is None:
            curriculum.restore(run.policies(checkpoint).curriculum)
    if not (models := load_models(settings, saved)):
        export = command_line(["export", str(path)])
        raise ModelError(
            f"{path} has no model to play. To make them from a checkpoint:\n  {export}"
        )
    return models, curriculum


def _former_behaviors(settings: RunSettings, models: Models) -> set[str]:
    """Return the behaviors that the run's latest launch did not have, such as one since renamed.

    Their models are still in the run, but a score does not wait for their agents to appear.
    """
    path = run_path(settings)
    latest = load_run(path).latest_behaviors if is_readable(path) else set()
    if latest.isdisjoint(models):
        return set()
    return models.keys() - latest - settings.checkpoint_settings.models.keys()


def _for_video(settings: RunSettings, video: Path) -> RunSettings:
    """Check the file's name before the game starts, and have the game draw."""
    if Path(video).suffix.lower() != ".gif":
        raise OutputError(f"A video is a GIF, so {video} should end in .gif")
    game = settings.env_settings
    if (game.env_path or "").startswith("gym:"):
        arguments = (*(game.env_args or ()), "render_mode=rgb_array")
        return settings.changed("env_settings", env_args=arguments)
    return settings.changed("engine_settings", no_graphics=False)
