"""Train on games and public tasks with one setting for all, and give the reward that it reached.

The score is the mean reward of the training episodes that ended in the last tenth of the steps.
For tic-tac-toe it is the exported model's chance of not losing to perfect play. A fall is the
share of its whole gain that a run lost between one tenth of the steps and a later one. The settings
are files in benchmarks/configs, and `unity` is Unity's own for that game. A picture beside the
results shows each seed's reward, entropy, KL divergence and explained variance. Its curves and the
falls count an episode at the step at which it began.

The tasks need numba, matplotlib, Gymnasium, mujoco, imageio, box2d, minatar, minigrid, vizdoom,
dm_control and shimmy.
"""

import argparse
import importlib
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.games import tic_tac_toe
from benchmarks.in_process import CountingEnvironment, open_game, train
from trainers import api
from trainers.events import Event, Played, Saved, Updated

PARTS = 50  # points in a curve
REWARD = "Reward"
CURVES = REWARD, "Policy/Entropy", "Policy/Approximate KL", "Policy/Explained Variance"
TIC_TAC_TOE = "benchmarks.games.tic_tac_toe:TicTacToe"
MEMORY = {"network_settings.memory": {"sequence_length": 64, "memory_size": 128}}


class Task(NamedTuple):
    """A game, the score that auto aims at, and all that any setting is told about it."""

    game: str
    target: float | None = None
    steps: int = 150_000
    agents: int = 8
    named: Mapping[str, object] = {}


TASKS = {
    "PushBlock": Task("benchmarks.games.rays:PushBlock", 4.9, 300_000, 32),
    "Hallway": Task("benchmarks.games.rays:Hallway", 0.7, 1_000_000, 16, MEMORY),
    "tic-tac-toe": Task(TIC_TAC_TOE, 0.99, 200_000, 32, {"self_play": {}}),
    "maze": Task("maze", 0.9, agents=32),
    "MountainCar-v0": Task("gym:MountainCar-v0", -130),
    "DoorKey": Task("gym:benchmarks.gym_tasks:DoorKey-8x8", 0.9, 300_000),
    "Breakout": Task("gym:benchmarks.gym_tasks:Breakout", 12, 300_000),
    "DefendCenter": Task("gym:benchmarks.gym_tasks:DefendCenter", steps=100_000),
    "Basic": Task("gym:benchmarks.gym_tasks:Basic", steps=100_000),
    "DefendLine": Task("gym:benchmarks.gym_tasks:DefendLine", steps=100_000),
    "HealthGathering": Task("gym:benchmarks.gym_tasks:HealthGathering", steps=100_000),
    "Hopper-v5": Task("gym:Hopper-v5", 3000, 1_000_000),
    "HalfCheetah-v5": Task("gym:HalfCheetah-v5", 1500),
    "LunarLander-v3": Task("gym:LunarLander-v3", 200),
    "Pendulum-v1": Task("gym:Pendulum-v1", -200),
    "Acrobot-v1": Task("gym:Acrobot-v1", -90),
    "CartPole-v1": Task("gym:CartPole-v1", 490),
    "cheetah-run": Task("gym:shimmy:dm_control/cheetah-run-v0"),
    "cartpole-sparse": Task("gym:benchmarks.gym_tasks:cartpole-swingup_sparse", steps=48_000),
    "reacher-hard": Task("gym:benchmarks.gym_tasks:reacher-hard", steps=48_000),
    "ball-in-cup": Task("gym:shimmy:dm_control/ball_in_cup-catch-v0"),
}


class Run(harness.Measurement):
    """A run's score, and the means of its figures in `PARTS` equal parts; NaN where it had none."""

    steps: int
    seconds: float
    score: float
    curves: dict[str, list[float]]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    settings = ["auto", "unity", "fixed", "eager", "sac-auto", "sac-classic"]
    harness.add_run_options(parser, TASKS, settings, seeds=3)
    parser.set_defaults(settings=["auto"])
    add = parser.add_argument
    add("--steps", type=harness.count, help="default: each task's own")
    add("--stand-in", type=float, metavar="MS", help="use the stand-in player, sleeping this long")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="gets rows of its own")


def measure(
    name: str, setting: str, seed: int, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Train once."""
    task, steps = TASKS[name], options.steps or TASKS[name].steps
    changes = {"max_steps": steps, **task.named}
    overrides = [harness.every_behavior(*change) for change in changes.items()]
    overrides += map(api.parse_override, options.set)
    config = harness.CONFIGS / (f"unity-{name}.yaml" if setting == "unity" else f"{setting}.yaml")
    settings = api.load_settings(config, overrides=overrides)
    figures: dict[str, list[tuple[int, float]]] = {REWARD: []}  # each with its step
    ended: list[tuple[int, float]] = []
    models: list[Path] = []

    def watch(event: Event, control: api.Control, decisions: int) -> None:
        if isinstance(event, Played):
            for end in event.episodes:
                # Wins end before time-outs, so by their ends an untrained policy seems to fall.
                began = max(decisions - end.decisions * task.agents, 0)
                figures[REWARD].append((began, end.reward))
                ended.append((decisions, end.reward))
        elif isinstance(event, Updated):
            for tag, value in event.scalars.items():
                figures.setdefault(tag, []).append((event.step, value))
        elif isinstance(event, Saved):
            models.extend(event.models.values())

    importlib.import_module("trainers.algorithms.ppo")  # or the first run would pay for TensorFlow
    started = time.monotonic()
    if options.stand_in is None:
        env = CountingEnvironment(open_game(task.game, seed, task.agents))
        train(settings, folder, watch, env, seed=seed)
    else:
        arguments = "--agents", str(task.agents), "--sleep-ms", str(options.stand_in)
        player = harness.stand_in(folder, task.game, *arguments)
        train(settings, folder, watch, env_path=str(player), seed=seed)
    seconds = time.monotonic() - started
    curves = {tag: means(points, steps, PARTS) for tag, points in figures.items()}
    score = means(ended, steps, 10)[-1]
    if task.game == TIC_TAC_TOE:
        score = 1 - tic_tac_toe.loss_rate(models[-1])
    return {"seconds": seconds, "score": score, "curves": curves}


def means(points: Sequence[tuple[int, float]], steps: int, parts: int) -> list[float]:
    """Average (step, value) pairs in equal parts of the steps. An empty part gives NaN."""
    at, values = np.reshape(points, (-1, 2)).T
    sums, counts = (np.histogram(at, parts, (0, steps), weights=w)[0] for w in (values, None))
    return [total / count if count else math.nan for total, count in zip(sums, counts, strict=True)]


def largest_fall(curve: Sequence[float]) -> float:
    """Return a curve's largest fall, up to 1 if it came back to its first point."""
    rewards = np.ma.masked_invalid(curve)
    if not rewards.count():
        return math.nan
    gains = (rewards.reshape(10, -1).mean(1).compressed() - rewards.compressed()[0]).clip(0)
    return float((np.maximum.accumulate(gains) - gains).max() / (gains.max() or 1))


def plot(groups: Mapping[tuple[str, int, str], Sequence[Run]], path: Path) -> None:
    """Draw a row of `CURVES` for each group of runs, with a line for each seed."""
    from matplotlib.figure import Figure

    figure = Figure((16, 2.4 * len(groups)), layout="constrained")
    rows = figure.subplots(len(groups), len(CURVES), squeeze=False)
    for row, ((task, steps, setting), runs) in zip(rows, groups.items(), strict=True):
        for (axes, tag), run in itertools.product(zip(row, CURVES, strict=True), runs):
            values = np.array(run.curves.get(tag, [math.nan] * PARTS))
            at, known = np.linspace(0, steps, PARTS + 1)[1:], ~np.isnan(values)
            axes.plot(at[known], values[known], label=f"seed {run.seed}")
            axes.set_title(f"{task}, {setting}" if tag == REWARD else tag, fontsize=10)
        row[0].legend(fontsize=8)
        row[-1].set_ylim(-1, 1)
    figure.savefig(path)
    print(f"Curves: {path}")


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, then print the table and draw the curves."""
    results, notes = harness.Results(options, Run), [*options.set]
    notes += [] if options.stand_in is None else [f"stand-in at {options.stand_in:g} ms"]
    for seed, task, setting in itertools.product(options.seeds, options.tasks, options.settings):
        once, label = partial(measure, task, setting, seed, options), ", ".join([setting, *notes])
        steps = options.steps or TASKS[task].steps
        results.ensure(once, task=task, setting=label, seed=seed, steps=steps)

    groups, rows = results.grouped("task", "steps", "setting"), []
    for (name, steps, setting), runs in groups.items():
        task, scores = TASKS[name], [run.score for run in runs]
        judged = setting == "auto" and steps == task.steps and task.target is not None
        cells = [
            harness.spread(scores, ",.3f" if max(map(abs, scores)) < 10 else ",.0f"),
            ", ".join(f"{run.seed}: {run.score:.4g}" for run in runs),
            f"{max(largest_fall(run.curves[REWARD]) for run in runs):.0%}",
            f"{fmean(run.seconds for run in runs):.0f}",
            *([task.target, fmean(scores) >= task.target] if judged else ["", ""]),
        ]
        rows.append([name, setting, f"{steps:,}", *cells])
    if groups:
        plot(groups, options.results.with_suffix(".png"))
    header = [
        "Task",
        "Setting",
        "Steps",
        "Score",
        "By seed",
        "Worst fall",
        "Seconds",
        "Target",
        "Met",
    ]
    return harness.print_table(header, rows) and not results.failures
