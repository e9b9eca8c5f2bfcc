"""Train on public tasks with one setting for all, and give the reward that training reached.

The score is the mean reward of the training episodes that ended in the last fifth of the steps,
with 8 agents. The settings are files in benchmarks/configs. Besides Gymnasium, the tasks need
mujoco, box2d, minatar, dm_control and shimmy.
"""

import argparse
import contextlib
import importlib
import itertools
import math
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks import harness
from benchmarks.in_process import train
from trainers import api
from trainers.events import Event, Played

AGENTS, PARTS = 8, 25
STEPS = {"auto": 150_000, "sac-auto": 100_000}  # at which each has targets
RIVALS = {"auto": {"fixed": 2, "eager": 1}, "sac-auto": {"sac-classic": 1}}


class Task(NamedTuple):
    """A game and its targets. With none, a setting must beat multiples of its `RIVALS`' scores."""

    game: str
    targets: Mapping[str, float] = {}


TASKS = {
    "Hopper-v5": Task("gym:Hopper-v5", {"auto": 1500, "sac-auto": 2400}),
    "HalfCheetah-v5": Task("gym:HalfCheetah-v5", {"auto": 1500, "sac-auto": 5000}),
    "LunarLander-v3": Task("gym:LunarLander-v3", {"auto": 200, "sac-auto": 200}),
    "Pendulum-v1": Task("gym:Pendulum-v1", {"auto": -200}),
    "Acrobot-v1": Task("gym:Acrobot-v1", {"auto": -90}),
    "CartPole-v1": Task("gym:CartPole-v1", {"auto": 490}),
    "Breakout": Task("gym:benchmarks.minatar_tasks:MinAtar/Breakout-v1"),
    "cheetah-run": Task("gym:shimmy:dm_control/cheetah-run-v0"),
    "cheetah-run-x2": Task("gym:benchmarks.control_tasks:cheetah-run-x2", {"sac-auto": 500}),
    "ball-in-cup": Task("gym:shimmy:dm_control/ball_in_cup-catch-v0"),
}
ABLATIONS = {  # a part of `auto`: the constants and the settings that take it out
    "reuse": ({"auto.BUFFERS_REUSED": 0}, {}),
    "spo": ({"optimizer.spo_surrogate": "clipped_surrogate"}, {"hyperparameters.epsilon": 0.2}),
    "two-lambdas": ({}, {"hyperparameters.lambd": 0.97}),
    "fast-critic": ({}, {"hyperparameters.critic_learning_rate": 5e-4}),
    "short-discount": ({}, {"reward_signals.extrinsic.gamma": 0.995}),
    "advantage-floor": (
        {"auto.NOISE_SHARE": 0, "auto.SHRINKAGE_SHARE": 0, "auto.ADVANTAGE_DECAY": 0},
        {},
    ),
}


class Run(harness.Measurement):
    """For each of `PARTS` equal parts of a run: its episodes, their total reward, and its end."""

    steps: int
    episodes: list[int]
    rewards: list[float]
    seconds: list[float]

    def means(self, parts: int) -> list[float]:
        """Return the mean episode reward in each of fewer parts, or NaN where none ended."""
        rewards, episodes = (
            np.reshape(each, (parts, -1)).sum(1) for each in (self.rewards, self.episodes)
        )
        return [r / n if n else math.nan for r, n in zip(rewards, episodes, strict=True)]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    settings = ["auto", "fixed", "eager", "sac-auto", "sac-classic"]
    harness.add_run_options(parser, TASKS, settings, seeds=5)
    parser.set_defaults(settings=settings[:3])
    add = parser.add_argument
    add("--steps", type=harness.count, default=STEPS["auto"])
    add("--stand-in", type=float, metavar="MS", help="use the stand-in player, sleeping this long")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="gets rows of its own")
    add("--without", choices=ABLATIONS, help="take a part out of auto")


def measure(
    task: str, setting: str, seed: int, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Train once."""
    constants, changes = ABLATIONS.get(options.without, ({}, {}))
    changes = {"max_steps": options.steps, **changes}
    overrides = [harness.every_behavior(*change) for change in changes.items()]
    overrides += map(api.parse_override, options.set)
    settings = api.load_settings(harness.CONFIGS / f"{setting}.yaml", overrides=overrides)
    game, copies = TASKS[task].game, AGENTS
    if options.stand_in is not None:
        arguments = "--agents", str(AGENTS), "--sleep-ms", str(options.stand_in)
        game, copies = str(harness.stand_in(folder, game, *arguments)), 1
    episodes, rewards, seconds = [0] * PARTS, [0.0] * PARTS, [0.0] * PARTS

    def watch(event: Event, control: api.Control, decisions: int) -> None:
        if decisions > options.steps:
            control.stop()
        elif isinstance(event, Played) and decisions:
            part = PARTS * (decisions - 1) // options.steps
            episodes[part] += len(event.episodes)
            rewards[part] += sum(end.reward for end in event.episodes)
            seconds[part] = time.monotonic() - started

    # Importing this also keeps the first run from paying for TensorFlow.
    losses = importlib.import_module("trainers.algorithms.ppo.losses")
    with contextlib.ExitStack() as patches:
        for name, value in constants.items():
            value = getattr(losses, value) if isinstance(value, str) else value
            patches.enter_context(mock.patch(f"trainers.algorithms.ppo.{name}", value))
        started = time.monotonic()
        train(settings, folder, watch, env_path=game, num_envs=copies, seed=seed)
    return {"episodes": episodes, "rewards": rewards, "seconds": seconds}


def judge(task: str, setting: str, steps: int, means: dict[str, float]) -> tuple[str, bool | str]:
    """Return a row's target and whether it is met, given the task's means by setting."""
    if steps != STEPS.get(setting):
        return "", ""
    if (target := TASKS[task].targets.get(setting)) is None:
        if not RIVALS[setting].keys() <= means.keys():
            return f"needs {' and '.join(RIVALS[setting])}", ""
        target = max(times * means[rival] for rival, times in RIVALS[setting].items())
    return f"{target:,.1f}", bool(means[setting] >= target)


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, and print the table."""
    results, notes = harness.Results(options, Run), [*options.set]
    notes += [f"without {options.without}"] if options.without else []
    notes += [] if options.stand_in is None else [f"stand-in at {options.stand_in:g} ms"]
    for seed, task, setting in itertools.product(options.seeds, options.tasks, options.settings):
        once, label = partial(measure, task, setting, seed, options), ", ".join([setting, *notes])
        results.ensure(once, task=task, setting=label, seed=seed, steps=options.steps)

    groups, rows = results.grouped("steps", "task", "setting"), []
    scores = {key: [run.means(5)[-1] for run in runs] for key, runs in groups.items()}
    for (steps, task, setting), runs in groups.items():
        means = {key[2]: fmean(each) for key, each in scores.items() if key[:2] == (steps, task)}
        cells = [
            harness.spread(scores[steps, task, setting], ",.1f"),
            ", ".join(f"{run.seed}: {run.means(5)[-1]:.1f}" for run in runs),
            f"{fmean(run.seconds[-1] for run in runs):.0f}",
        ]
        rows.append([task, setting, f"{steps:,}", *cells, *judge(task, setting, steps, means)])
    header = ["Task", "Setting", "Steps", "Reward", "By seed", "Seconds", "Target", "Met"]
    return harness.print_table(header, rows) and not results.failures
