"""Time us and Stable-Baselines3 alternately, with the settings in config/gym on both sides.

    python -m venv sb3 && sb3/bin/pip install stable-baselines3 "gymnasium[mujoco]"
    python benchmarks/versus_sb3.py sb3/bin/python

Stable-Baselines3 runs with whichever PyTorch thread count is fastest in a short trial, and writes
nothing. Our time includes summaries, the checkpoint and the exported model.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from published import Trial, in_subprocess, print_table

from trainers import api
from trainers.errors import BrainyardError
from trainers.events import Event, Played
from trainers.settings.overrides import Override, parse_override

TASKS = ["CartPole-v1", "Hopper-v5"]
THREAD_TRIAL_STEPS = 8192


class Timing(NamedTuple):
    """One run."""

    process: float  # seconds from launch to exit
    training: float  # seconds from the first step to the end
    reward: float  # mean of the last 100 training episodes


def timed(train: Callable[[], Sequence[float]]) -> Timing:
    """Add the whole process's time to the training time and reward that it reports."""
    start = time.perf_counter()
    training, reward = train()
    return Timing(time.perf_counter() - start, training, reward)


def train_ours(trial: Trial) -> tuple[float, float]:
    """Train, and return the seconds since the first step and the final reward."""
    rewards: list[float] = []
    start = None

    def watch(event: Event, control: object) -> None:
        nonlocal start
        if isinstance(event, Played):
            start = start or time.perf_counter()
            rewards.extend(episode.reward for episode in event.episodes)

    api.train(trial.settings(), callbacks=[watch])
    return time.perf_counter() - start, float(statistics.mean(rewards[-100:]))


def train_theirs(python: str, trial: Trial, threads: int) -> Sequence[float]:
    """Do the same with Stable-Baselines3, in its own Python."""
    settings, task = trial.settings(), trial.game.removeprefix("gym:")
    behavior = settings.for_behavior(task)
    job = {
        "task": task,
        "seed": trial.seed,
        "threads": threads,
        "num_envs": settings.env_settings.num_envs,
        "widths": behavior.network_settings.widths,
        "behavior": behavior.model_dump(mode="json"),
    }
    command = [python, str(Path(__file__).with_name("sb3_peer.py")), json.dumps(job)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def lasting(trial: Trial, steps: int) -> Trial:
    """Give the same trial with another length."""
    return trial.changed(Override(("behaviors", "*", "max_steps"), steps))


def compare(task: str, options: argparse.Namespace, results: Path) -> list[list[str]]:
    """Time one task on every seed, and return its rows of the table."""
    overrides = [parse_override(text) for text in options.set]
    trials = [
        lasting(Trial(f"gym:{task}", seed, results, overrides), options.steps)
        for seed in options.seeds
    ]
    short = lasting(trials[0], min(THREAD_TRIAL_STEPS, options.steps))
    counts = sorted({1, 2, os.cpu_count() or 1})
    threads = min(counts, key=lambda count: train_theirs(options.python, short, count)[0])

    ours, theirs = [], []
    for trial in trials:
        ours.append(timed(partial(in_subprocess, train_ours, trial)))
        theirs.append(timed(partial(train_theirs, options.python, trial, threads)))
        print(f"{task}, seed {trial.seed}: {ours[-1]} against {theirs[-1]}", file=sys.stderr)
    we, they = (Timing(*map(statistics.mean, zip(*runs, strict=True))) for runs in (ours, theirs))

    def row(trainer: str, timing: Timing) -> list[str]:
        return [
            f"{task}, {options.steps:,} steps",
            trainer,
            f"{timing.process:.1f} s ({they.process / timing.process:.2f}x)",
            f"{timing.training:.1f} s ({they.training / timing.training:.2f}x)",
            f"{timing.reward:,.0f}",
        ]

    return [row(f"Stable-Baselines3, threads: {threads}", they), row("Brainyard", we)]


def main() -> None:
    """Print the means over the seeds, with each trainer's speed against Stable-Baselines3."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="a Python that has stable-baselines3")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        try:
            rows = [row for task in options.tasks for row in compare(task, options, Path(results))]
        except (BrainyardError, OSError) as error:
            sys.exit(str(error))
        except subprocess.CalledProcessError:
            sys.exit(f"Stable-Baselines3 failed in {options.python}: see its output above")
    print_table(["Task", "Trainer", "Launch to exit", "From the first step", "Reward"], rows)


if __name__ == "__main__":
    main()
