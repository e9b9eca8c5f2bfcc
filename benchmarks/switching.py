"""Go on training models that mlagents-learn trained, and see whether their skill dips.

Their score is the mean reward of their model, as `evaluate` gives it. Ours is that of the training
episodes in each fifth of a run that starts from their folder, leaving out those that their model
played while it was distilled.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks import harness
from benchmarks.in_process import train
from benchmarks.launch import RUN_ID, Game, launch
from trainers import api
from trainers.errors import BrainyardError
from trainers.events import Event, Played
from trainers.settings.dump import dump_settings
from trainers.settings.overrides import section

STEPS, SHARE = 20_000, 0.9
TASKS = {  # the game, its config and the peer's steps
    "balance": ("balance", "balance", 70_000),
    "hallway": ("hallway", "hallway", 32_000),
    "gridworld": ("gridworld", "gridworld", 24_000),
    "buffer-sensor": ("benchmarks.extra_scenes:Marked", "balance", 12_000),
}


class Run(harness.Measurement):
    """Their model's score, and ours in each fifth."""

    theirs: float
    fifths: list[float]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, ["auto", "same-config"], seeds=1)
    parser.add_argument("--peer", type=harness.executable, help="mlagents-learn")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the peer's runs")


def peer_run(task: str, options: argparse.Namespace) -> Path:
    """Return the folder of mlagents-learn's run on a task, training it if there is none."""
    (game, config, steps), folder = TASKS[task], options.keep / task
    if not any(folder.glob(f"{RUN_ID}/*.onnx")):
        if not options.peer:
            raise BrainyardError("Give --peer, the mlagents-learn command.")
        folder.mkdir(parents=True)
        longer = harness.every_behavior("max_steps", steps)
        settings = api.load_settings(harness.CONFIGS / f"{config}.yaml", overrides=[longer])
        (own,) = settings.behaviors.values()
        settings = settings.model_copy(update={"behaviors": {}, "default_settings": own})
        launch(Game(game), dump_settings(settings), 0, folder, [str(options.peer)])
    return folder / RUN_ID


def measure(
    task: str, setting: str, seed: int, options: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Score their model, and train on from it."""
    theirs, player = peer_run(task, options), str(harness.stand_in(folder, TASKS[task][0]))
    config = harness.CONFIGS / "auto.yaml" if setting == "auto" else theirs.with_name("config.yaml")
    overrides = section("env_settings", env_path=player, seed=seed, base_port=harness.free_ports())
    settings = api.load_settings(
        config, overrides=[*overrides, harness.every_behavior("max_steps", STEPS)]
    )
    where = {"results_dir": str(theirs.parent), "run_id": theirs.name}
    (score,) = api.evaluate(settings.changed("checkpoint_settings", **where), episodes=200).values()
    fifths: list[list[float]] = [[] for _ in range(5)]

    def watch(event: Event, _: api.Control, decisions: int) -> None:
        if isinstance(event, Played):
            fifths[min(5 * decisions // STEPS, 4)] += [end.reward for end in event.episodes]

    train(settings.changed("checkpoint_settings", initialize_from=str(theirs)), folder, watch)
    return {"theirs": score.mean, "fifths": [fmean(each) for each in fifths if each]}


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, and print the table."""
    results = harness.Results(options, Run)
    for seed, task, setting in itertools.product(options.seeds, options.tasks, options.settings):
        once = partial(measure, task, setting, seed, options)
        results.ensure(once, task=task, setting=setting, seed=seed)
    rows = [
        [
            *(each.task, each.setting, each.seed, f"{each.theirs:.2f}"),
            " ".join(f"{reward:.2f}" for reward in each.fifths),
            min(each.fifths) >= SHARE * each.theirs,
        ]
        for each in results.read()
    ]
    header = ["Task", "Setting", "Seed", "Their score", "Ours, by fifth", f"At least {SHARE:.0%}"]
    return harness.print_table(header, rows) and not results.failures
