"""Train with Brainyard and with mlagents-learn in turn, on the same stand-in player and config.

Times and rewards come from the players' own logs, and memory from the operating system. A reward
is the mean of the last 100 episodes or, in self-play, the exported model's against the scene's
script. It counts as no lower if Welch's 95% interval over the seeds includes the peer's.
"""

import argparse
import itertools
import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks import harness
from benchmarks.in_process import SELF_PLAY_AGENTS, score_model
from benchmarks.launch import BRAINYARD, RUN_ID, Game, launch
from trainers.errors import BrainyardError
from trainers.report.estimates import welch_difference
from trainers.settings.dump import dump_settings

SIDES = "brainyard", "peer"
MEMORY_RATIO, FIRST_DECISION_SECONDS = 1.25, 10

# mlagents-learn sets PyTorch's thread count as it is imported, whatever the environment says.
WITH_THREADS = (
    "from mlagents.torch_utils import torch; torch.set_num_threads({}); "
    "from mlagents.trainers.learn import main; main()"
)


class Task(NamedTuple):
    """A kind of work, and the target for our decisions a second over the peer's."""

    game: Game
    steps: int  # of each behavior
    ratio: float
    config: str | None = None  # in benchmarks/configs, if not the scene's


TASKS = {
    "small": Task(Game("balance"), 66_000, 5),
    "large": Task(Game("reacher"), 44_000, 4),
    "memory": Task(Game("hallway"), 32_000, 6),
    "camera": Task(Game("gridworld"), 14_000, 4),
    "curriculum": Task(Game("wall-jump"), 20_000, 6),
    "256-agents": Task(Game("balance", ("--agents", "256")), 80_000, 12),
    "8-slow-players": Task(Game("balance", ("--sleep-ms", "20"), players=8), 36_000, 1),
    "self-play": Task(Game("tennis"), 25_000, 3),
    "poca": Task(Game("dungeon"), 16_000, 3),
    "sac": Task(Game("balance"), 32_000, 3, "balance-sac"),
}


class Run(harness.Measurement):
    """One side's figures on one seed."""

    steps: int
    rate: float
    late_rate: float
    reward: float
    first_decision: float
    megabytes: float


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, (), seeds=3)
    add = parser.add_argument
    add("--peer", type=harness.executable, help="mlagents-learn, in a folder with its Python")
    add("--peer-threads", type=harness.count, default=1, help="PyTorch's (default: 1)")
    add("--ours", type=harness.executable, help="a brainyard command, if not this Python's")
    add("--threaded", nargs="+", choices=SIDES, default=[], help="the sides that turn it on")
    add("--length", type=harness.positive, default=1, help="scales every run's steps")


def measure(
    task: Task, side: str, seed: int, steps: int, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Train one side once."""
    scene, trainer = task.game.name, (str(options.ours),) if options.ours else BRAINYARD
    if side == "peer":
        python = options.peer.resolve().with_stem("python")
        trainer = (str(python), "-c", WITH_THREADS.format(options.peer_threads))
    settings = harness.scene_settings(
        scene,
        harness.CONFIGS / f"{task.config or scene}.yaml",
        harness.every_behavior("max_steps", steps),
        harness.every_behavior("threaded", side in options.threaded),
    )
    result = launch(task.game, dump_settings(settings), seed, folder, trainer, weigh=True)
    rewards = [end.reward for end in result.episodes if end.step <= steps][-harness.WINDOW :]
    for name, behavior in settings.behaviors.items():
        if behavior.self_play:
            rewards = [score_model(folder / RUN_ID / f"{name}.onnx", scene, seed, SELF_PLAY_AGENTS)]
    return {
        "rate": result.rate,
        "late_rate": sum(pace.late_rate for pace in result.paces),
        "reward": fmean(rewards or [math.nan]),
        "first_decision": result.first_decision,
        "megabytes": result.peak_bytes / 1e6,
    }


def compare(ours: list[Run], peer: list[Run]) -> tuple[list[object], list[object]]:
    """Return a row of speeds and rewards, and one of the worst seed's start-up and memory."""

    def both(field: str) -> list[list[float]]:
        return [[getattr(run, field) for run in runs] for runs in (ours, peer)]

    ratio, late = (fmean(a) / fmean(b) for a, b in (both("rate"), both("late_rate")))
    gap, target = welch_difference(*both("reward")), TASKS[ours[0].task].ratio
    waits, sizes = ([*map(max, both(field))] for field in ("first_decision", "megabytes"))
    title = [ours[0].task, f"{ours[0].steps:,}", f"{ours[0].setting} / {peer[0].setting}"]
    speed = [
        *(harness.spread(rates, ",.0f") for rates in both("rate")),
        *(f"{ratio:.1f}", f"{late:.1f}", target, ratio >= target),
        *(harness.spread(rewards, ".2f") for rewards in both("reward")),
        "needs more seeds" if gap.margin is None else bool(gap.mean + gap.margin >= -1e-6),
    ]
    cost = [
        *(f"{waits[0]:.1f} s", f"{waits[1]:.1f} s", waits[0] <= FIRST_DECISION_SECONDS),
        *(f"{sizes[0]:,.0f} MB", f"{sizes[1]:,.0f} MB", sizes[0] <= MEMORY_RATIO * sizes[1]),
    ]
    return [*title, *speed], [*title, *cost]


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, and compare the fastest stored setting of each side."""
    if not (options.peer or options.report):
        raise BrainyardError("Give --peer, the mlagents-learn command.")
    results = harness.Results(options, Run)
    for name, seed, side in itertools.product(options.tasks, options.seeds, SIDES):
        steps = math.ceil(TASKS[name].steps * options.length)
        label = side + ", threaded" * (side in options.threaded)
        label += f", threads {options.peer_threads}" * (side == "peer")
        once = partial(measure, TASKS[name], side, seed, steps, options)
        results.ensure(once, task=name, setting=label, seed=seed, steps=steps)

    fastest: dict[tuple[str, int], dict[str, list[Run]]] = {}
    groups = results.grouped("task", "steps", "setting").values()
    for runs in sorted(groups, key=lambda runs: fmean(run.rate for run in runs)):
        fastest.setdefault((runs[0].task, runs[0].steps), {})[runs[0].setting.split(",")[0]] = runs
    rows = [compare(*map(of.get, SIDES)) for _, of in sorted(fastest.items()) if len(of) == 2]
    title = ["Task", "Steps", "Settings"]
    speed = ["Decisions a second", "Peer", "Ratio", "Second half", "Target", "Met"]
    cost = ["First decision", "Peer", f"Within {FIRST_DECISION_SECONDS} s", "Peak memory", "Peer"]
    met = harness.print_table([*title, *speed, "Reward", "Peer", "No lower"], [r[0] for r in rows])
    met &= harness.print_table([*title, *cost, f"At most {MEMORY_RATIO}x"], [r[1] for r in rows])
    return met and not results.failures
