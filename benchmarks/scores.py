"""Train each scene with its shipped config through the stand-in player, and score its models.

A run passes if its last 100 episodes and its exported model, on a new seed, both reach the good
score in the last lesson. The control, hallway without memory, must do no better than guessing.
"""

import argparse
import itertools
import math
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks import harness
from benchmarks.in_process import SCORING_SEEDS
from benchmarks.launch import RUN_ID, Game, launch
from benchmarks.scenes import good_scores
from trainers import api
from trainers.envs.scenes.catalog import load_scene
from trainers.settings.dump import dump_settings

CONTROL = "no-memory"
TASKS = "balance", "hallway", "gridworld", "wall-jump", "reacher", CONTROL
BEST_GUESS = 0.38  # hallway's mean reward for walking straight there and turning at random
EPISODES = 300


class Run(harness.Measurement):
    """By behavior: the training reward, the exported model's, and the latter's standard error."""

    scores: dict[str, tuple[float, float, float]]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, TASKS, (), seeds=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")


def measure(task: str, seed: int, changes: list[str], folder: Path) -> dict[str, object]:
    """Train, and play the models at the scene's own parameters, which are its last lesson's."""
    scene, overrides = task, [*map(api.parse_override, changes)]
    if task == CONTROL:
        scene = "hallway"
        overrides.append(harness.every_behavior("network_settings.memory", None))
    settings = harness.scene_settings(scene, harness.ROOT / "config" / f"{scene}.yaml", *overrides)
    episodes = launch(Game(scene), dump_settings(settings), seed, folder).episodes
    own = load_scene(scene).default_parameters  # they cross the wire as 32-bit floats
    last = [e for e in episodes if all(np.float32(v) == own[k] for k, v in e.parameters.items())]

    models = {name: str(path) for name, path in api.load_run(folder / RUN_ID).models().items()}
    game = {"env_path": str(harness.stand_in(folder, scene)), "base_port": harness.free_ports()}
    playing = {
        "env_settings": {**game, "seed": seed + SCORING_SEEDS},
        "checkpoint_settings": {"results_dir": str(folder), "inference": True, "models": models},
    }
    scores = {}
    for name, score in api.evaluate(settings.model_validate(playing), episodes=EPISODES).items():
        rewards = [end.reward for end in last if end.behavior == name][-harness.WINDOW :]
        trained = fmean(rewards) if len(rewards) == harness.WINDOW else math.nan
        scores[name] = trained, score.mean, score.std / math.sqrt(score.episodes)
    return {"scores": scores}


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, and print the table."""
    results, setting = harness.Results(options, Run), ", ".join(["shipped", *options.set])
    for task, seed in itertools.product(options.tasks, options.seeds):
        once = partial(measure, task, seed, options.set)
        results.ensure(once, task=task, setting=setting, seed=seed)

    rows = []
    for run in itertools.chain(*results.grouped("task", "setting").values()):
        for name, (trained, played, error) in run.scores.items():
            if run.task == CONTROL:
                target, met = f"chance, {BEST_GUESS}", played <= BEST_GUESS + 3 * error
            else:
                good = good_scores(run.task)[name]
                target, met = f"{good:.2f}", trained >= good and played >= good
            cells = [f"{trained:.2f}", f"{played:.2f} ± {1.96 * error:.2f}", target, met]
            rows.append([run.task, run.setting, name, run.seed, *cells])
    header = ["Scene", "Config", "Behavior", "Seed", "Training", "Exported model", "Target", "Met"]
    return harness.print_table(header, rows) and not results.failures
