"""Training and scoring a trial's runs a stage at a time, so that a poor trial can stop early."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from trainers import api
from trainers.api.setup import Control
from trainers.errors import BrainyardError
from trainers.events import BrainStarted, Event, Played
from trainers.report.curves import Curve, run_curves
from trainers.runs.names import RECORD, is_run
from trainers.runs.reader import Run
from trainers.settings.behavior import DEFAULT_STEPS, Success
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.sweeps.record import COMPLETE, Result, Setup, Trial, format_values

STAGES = (25, 50, COMPLETE)  # percent of `max_steps`
MATCHES = 200
PAUSED = "paused by its sweep"
INTERRUPTED = "interrupted"
# Each copy of a game and each sampler adds its number to the seed, so near seeds share streams.
_SEED_SPACING = 10_000


class Job(BaseModel):
    """All that a process needs in order to train a trial."""

    folder: Path  # the sweep's
    directory: Path  # where the user's relative paths start
    setup: Setup
    trial: Trial

    def settings(self, seed: int) -> RunSettings:
        """Return the settings of one of the trial's runs, which resume it if it has begun."""
        trial, base, run_id = self.trial, self.setup.base_config, self.trial.run_id(seed)
        own = {
            "checkpoint_settings.results_dir": self.folder.as_posix(),
            "checkpoint_settings.run_id": run_id,
            "checkpoint_settings.resume": is_run(self.folder / run_id),
            "checkpoint_settings.comment": format_values(trial.values),
            "env_settings.seed": (self.setup.seed + (seed - 1) * _SEED_SPACING) % 2**31,
            "env_settings.ray_address": None,
        }
        values = trial.values | own
        settings = base.settings(self.folder, values)
        if not self.setup.search_space.early_stopping:
            return settings
        return base.settings(self.folder, values, *_save_replay_buffers(settings))


def train_stages(job: Job, stop: StopRequest) -> Iterator[tuple[int, list[Result]]]:
    """Train all seeds to each stage that remains, and yield its percent and their results.

    An early stage that cannot be scored is skipped, and `stop` ends the series.
    """
    trial = job.trial
    stages = STAGES if job.setup.search_space.early_stopping and not trial.final else (COMPLETE,)
    for percent in (stage for stage in stages if stage > trial.percent):
        runs = [_train(job, seed, percent, stop) for seed in trial.seeds if not stop.reason]
        try:
            results = [_score(job, run, percent, stop) for run in runs if not stop.reason]
        except NoScoreError:
            if percent == COMPLETE:
                raise
            continue
        if stop.reason:
            return
        yield percent, results


class _Pause:
    """A callback that ends a launch once every behavior is far enough, or the sweep is stopped.

    The behaviors that earlier launches left `behind` are waited for, however late they reappear.
    """

    def __init__(self, percent: int, stop: StopRequest, behind: Collection[str]) -> None:
        self._percent, self._stop = percent, stop
        self._targets = dict.fromkeys(behind, math.inf)

    def __call__(self, event: Event, control: Control) -> None:
        if self._stop.reason:
            control.stop(INTERRUPTED)
        elif isinstance(event, BrainStarted) and event.settings and self._percent < COMPLETE:
            self._targets[event.behavior] = event.settings.planned_steps * self._percent / 100
        elif isinstance(event, Played):
            reached = [event.steps.get(name, 0) >= goal for name, goal in self._targets.items()]
            if reached and all(reached):
                control.stop(PAUSED)


def _train(job: Job, seed: int, percent: int, stop: StopRequest) -> Run:
    run = Run(job.folder / job.trial.run_id(seed))
    if _has_reached(run, percent):
        return run
    return api.train(
        job.settings(seed),
        callbacks=[_Pause(percent, stop, _behind(run, percent))],
        command=job.setup.command,
        sources=list(job.setup.base_config.sources(job.folder).values()),
    )


def _has_reached(run: Run, percent: int) -> bool:
    """Return whether a run is saved this far, or has ended by itself, as by `stop_reward`."""
    if not (run.path / RECORD).exists():
        return False
    launch = run.record.latest
    if launch.status in ("finished", "stopped") and launch.reason not in (PAUSED, INTERRUPTED):
        return True
    return percent < COMPLETE and launch.reason == PAUSED and not _behind(run, percent)


def _behind(run: Run, percent: int) -> list[str]:
    """List the behaviors that have trained in a run, and are not yet saved this far."""
    launches = run.record.launches if (run.path / RECORD).exists() else []
    behaviors = {name: each for launch in launches for name, each in launch.brains.items()}
    return [
        name
        for name, each in behaviors.items()
        if (limit := each.settings and each.settings["max_steps"])
        and each.saved_step * 100 < (DEFAULT_STEPS if limit == "auto" else limit) * percent
    ]


def _score(job: Job, run: Run, percent: int, stop: StopRequest) -> Result:
    search_space, success = job.setup.search_space, None
    if search_space.rival is None:
        reward, success = mean_score(run, percent, search_space.judge)
    else:
        opponent = job.folder / search_space.rival
        reward = api.evaluate_against(run.settings, opponent, episodes=MATCHES, stop=stop).rate
        if math.isnan(reward) and not stop.reason:
            raise NoScoreError(
                f"The game closed before {run.id} finished a match against {search_space.rival}"
            )
    lessons = sum(run.checkpoint().curriculum["lessons"].values())
    return Result(lessons=lessons, reward=reward, success=success)


def _save_replay_buffers(settings: RunSettings) -> list[Override]:
    """Have off-policy trainers save their replay buffer, which each pause would empty."""
    sections = {("behaviors", name): each for name, each in settings.behaviors.items()}
    return [
        Override((*path, "hyperparameters", "save_replay_buffer"), True)
        for path, behavior in [
            *sections.items(),
            (("default_settings",), settings.default_settings),
        ]
        if behavior and hasattr(behavior.hyperparameters, "save_replay_buffer")
    ]


class NoScoreError(BrainyardError):
    """A run has nothing to be scored on so far."""


def mean_score(run: Run, percent: int, judged: Collection[str]) -> tuple[float, Success | None]:
    """Average the recent success or reward of the `judged` behaviors, by default all that trained.

    Also return their `success`, if they share one.
    """
    curves = {curve.behavior: curve for curve in run_curves(run)}
    behaviors = sorted(judged or run.steps_reached)
    if silent := [name for name in behaviors if name not in curves]:
        raise NoScoreError(
            f"{silent[0]!r} finished no episode, so {run.id} has no score. Train for longer, "
            "or name the behaviors that count with judge"
        )
    if not behaviors:
        raise NoScoreError(f"No behavior trained in {run.id}, so it has no score")
    aims, scores = {name: run.settings.success_for(name) for name in behaviors}, []
    for name, aim in aims.items():
        if not (curve := curves[name].success if aim else curves[name]):
            raise NoScoreError(f"The success of {name!r} never arrived, so {run.id} has no score")
        scores.append(recent_reward(curve, percent) * (aim.sign if aim else 1))
    return fmean(scores), aims[behaviors[0]] if len(set(aims.values())) == 1 else None


def recent_reward(curve: Curve, percent: int) -> float:
    """Return a behavior's recent reward in its latest lesson, `percent` through its training."""
    return curve.recent(percent / 100, max((lesson.step for lesson in curve.lessons), default=0))
