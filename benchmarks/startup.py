"""Seconds from launch to the first decision and the first update, beside mlagents-learn.

Each launch is made twice, and the second is measured: people restart a trainer many times. The
times are from the players' logs. An update is done when play goes on past the first buffer.
"""

import argparse
import itertools
import os
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest import mock

from benchmarks import harness
from benchmarks.launch import BRAINYARD, Game, launch
from trainers.networks.xla_cache import VARIABLE

BUFFER, HORIZON, FIRST_UPDATE_SECONDS, TWENTY_SECONDS = 512, 16, 6, 10
CONFIG = f"""\
default_settings:
  trainer_type: ppo
  max_steps: {4 * BUFFER}
  time_horizon: {HORIZON}
  hyperparameters: {{batch_size: 64, buffer_size: {BUFFER}}}
"""
TASKS = {
    "one": Game("balance"),
    "two": Game("wall-jump"),
    "twenty": Game("benchmarks.extra_scenes:Twenty"),
}


class Run(harness.Measurement):
    """A second launch."""

    first_decision: float
    first_update: float
    megabytes: float


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, ["brainyard", "no-cache", "peer"], seeds=3)
    parser.add_argument("--peer", type=harness.executable, help="mlagents-learn")


def measure(game: Game, side: str, seed: int, peer: Path, folder: Path) -> dict[str, object]:
    """Launch twice."""
    trainer = (str(peer),) if side == "peer" else BRAINYARD
    cache = "off" if side == "no-cache" else str(folder / "cache")
    with mock.patch.dict(os.environ, {VARIABLE: cache}):
        for name in ("first", "second")[side != "brainyard" :]:
            (folder / name).mkdir()
            result = launch(game, CONFIG, seed, folder / name, trainer, weigh=True)
    # No more than a horizon of each agent's steps can be open when a buffer is full.
    after = (end.seconds for end in result.episodes if end.step > 1.5 * BUFFER)
    figures = result.first_decision, min(after), result.peak_bytes / 1e6
    return dict(zip(("first_decision", "first_update", "megabytes"), figures, strict=True))


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, and print the table."""
    results = harness.Results(options, Run)
    for seed, task, side in itertools.product(options.seeds, options.tasks, options.settings):
        if side != "peer" or options.peer:
            once = partial(measure, TASKS[task], side, seed, options.peer)
            results.ensure(once, task=task, setting=side, seed=seed)
    groups, rows = results.grouped("task", "setting"), []
    for (task, side), runs in groups.items():
        decided, updated, size = (
            [getattr(run, field) for run in runs]
            for field in ("first_decision", "first_update", "megabytes")
        )
        peer = [run.first_decision for run in groups.get((task, "peer"), [])]
        soon: list[object] = ["", ""]
        if side != "peer" and task == "twenty":
            soon[0] = fmean(decided) <= TWENTY_SECONDS
        elif side == "brainyard":
            soon[0] = fmean(decided) <= fmean(peer) if peer else ""
            soon[1] = fmean(updated) <= FIRST_UPDATE_SECONDS
        cells = harness.spread(decided, ".1f"), soon[0], harness.spread(updated, ".1f"), soon[1]
        rows.append([task, side, *cells, f"{fmean(size):,.0f}"])
    header = ["Behaviors", "Trainer", "First decision", "Met", "First update", "Met", "Peak MB"]
    return harness.print_table(header, rows) and not results.failures
