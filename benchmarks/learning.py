"""Train on public tasks with one setting for all, and give the reward that training reached.

The score is the mean reward of the training episodes that ended in the last fifth of the steps,
with 8 agents. The settings are files in benchmarks/configs. Besides Gymnasium, the tasks need
mujoco, box2d, minatar, dm_control and shimmy.
"""

import argparse
import itertools
import math
import time
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks import harness
from benchmarks.in_process import train
from trainers import api
from trainers.events import Event, Played

AGENTS, STEPS = 8, 150_000
TASKS = {  # the game, and auto's target; None is twice fixed's score, and above eager's
    "Hopper-v5": ("gym:Hopper-v5", 1500),
    "HalfCheetah-v5": ("gym:HalfCheetah-v5", 1500),
    "LunarLander-v3": ("gym:LunarLander-v3", 200),
    "Pendulum-v1": ("gym:Pendulum-v1", -200),
    "Acrobot-v1": ("gym:Acrobot-v1", -90),
    "CartPole-v1": ("gym:CartPole-v1", 490),
    "Breakout": ("gym:benchmarks.minatar_tasks:MinAtar/Breakout-v1", None),
    "cheetah-run": ("gym:shimmy:dm_control/cheetah-run-v0", None),
}


class Run(harness.Measurement):
    """The mean episode reward in each fifth of a run, which is NaN if no episode ended."""

    steps: int
    fifths: list[float]
    seconds: float


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, ["auto", "fixed", "eager"], seeds=5)
    add = parser.add_argument
    add("--steps", type=harness.count, default=STEPS)
    add("--stand-in", action="store_true", help="train through the stand-in player")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="gets rows of its own")


def measure(
    task: str, setting: str, seed: int, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Train once."""
    overrides = [harness.every_behavior("max_steps", options.steps)]
    overrides += map(api.parse_override, options.set)
    settings = api.load_settings(harness.CONFIGS / f"{setting}.yaml", overrides=overrides)
    game, copies = TASKS[task][0], AGENTS
    if options.stand_in:
        game, copies = str(harness.stand_in(folder, game, "--agents", str(AGENTS))), 1
    fifths: list[list[float]] = [[] for _ in range(5)]

    def watch(event: Event, control: api.Control, decisions: int) -> None:
        if decisions > options.steps:
            control.stop()
        elif isinstance(event, Played) and event.episodes:
            fifths[5 * (decisions - 1) // options.steps] += (end.reward for end in event.episodes)

    started = time.monotonic()
    train(settings, folder, watch, env_path=game, num_envs=copies, seed=seed)
    means = [fmean(rewards or [math.nan]) for rewards in fifths]
    return {"fifths": means, "seconds": time.monotonic() - started}


def judge(task: str, setting: str, means: dict[str, float]) -> tuple[str, bool | str]:
    """Return a row's target and whether it is met, given the task's means by setting."""
    if not setting.startswith("auto"):
        return "", ""
    if (target := TASKS[task][1]) is not None:
        return f"{target:,}", means[setting] >= target
    if not {"fixed", "eager"} <= means.keys():
        return "needs fixed and eager", ""
    target = max(2 * means["fixed"], means["eager"])
    return f"{target:,.1f}", means[setting] > target


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, and print the table."""
    results = harness.Results(options, Run)
    for seed, task, setting in itertools.product(options.seeds, options.tasks, options.settings):
        label = ", ".join([setting, *options.set, *["stand-in"] * options.stand_in])
        once = partial(measure, task, setting, seed, options)
        results.ensure(once, task=task, setting=label, seed=seed, steps=options.steps)

    groups, rows = results.grouped("steps", "task", "setting"), []
    scores = {key: [run.fifths[-1] for run in runs] for key, runs in groups.items()}
    for (steps, task, setting), runs in groups.items():
        means = {key[2]: fmean(each) for key, each in scores.items() if key[:2] == (steps, task)}
        cells = [
            harness.spread(scores[steps, task, setting], ",.1f"),
            ", ".join(f"{run.seed}: {run.fifths[-1]:.1f}" for run in runs),
            f"{fmean(run.seconds for run in runs):.0f}",
            *(judge(task, setting, means) if steps == STEPS else ("", "")),
        ]
        rows.append([task, setting, f"{steps:,}", *cells])
    header = ["Task", "Setting", "Steps", "Reward", "By seed", "Seconds", "Target", "Met"]
    return harness.print_table(header, rows) and not results.failures
