"""Count the steps until wall-jump's walls reach their full height, with ranges and with lessons.

Steps are the decisions of both behaviors. Training goes on for 10,000 more, and the exported models
then play 200 episodes at full height, on a new seed. With no curriculum it trains for 60,000.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks import harness
from benchmarks.in_process import SCORING_SEEDS, train
from trainers import api
from trainers.events import Event, Played
from trainers.runs.names import run_path

STEPS_AT_FULL_HEIGHT, CONTROL_STEPS, EPISODES = 10_000, 60_000, 200
CROSSES = 0.5  # the reward that opens the shipped lessons' gates
SETTINGS = "ranges", "lessons", "none"


class Run(harness.Measurement):
    """When the last wall reached its full height, if it did, and each behavior's score there."""

    steps: int | None
    scores: dict[str, float]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    harness.add_run_options(parser, (), SETTINGS, seeds=5)


def measure(setting: str, seed: int, folder: Path) -> dict[str, object]:
    """Train once."""
    config = harness.ROOT / "config" / f"wall-jump{'-ranges' * (setting == 'ranges')}.yaml"
    lessons = harness.ROOT / "curricula" / "wall-jump" if setting == "lessons" else None
    settings = api.load_settings(config, curriculum=lessons)
    reached: list[int] = []

    def watch(event: Event, control: api.Control, decisions: int) -> None:
        if isinstance(event, Played) and not reached and not any(g.measure for g in event.gates()):
            reached.append(decisions)
        more = CONTROL_STEPS if setting == "none" else STEPS_AT_FULL_HEIGHT
        if reached and decisions > reached[0] + more:
            control.stop()

    train(settings, folder, watch, env_path="wall-jump", seed=seed)
    run = api.load_run(folder / run_path(settings).name)
    scoring = run.settings.changed("env_settings", seed=seed + SCORING_SEEDS)
    scoring = scoring.model_copy(update={"environment_parameters": {}})
    scores = {name: each.mean for name, each in api.evaluate(scoring, episodes=EPISODES).items()}
    return {"steps": reached[0] if reached and setting != "none" else None, "scores": scores}


def run(options: argparse.Namespace) -> bool:
    """Do the missing runs, a seed at a time, and print the table."""
    results = harness.Results(options, Run)
    for seed, setting in itertools.product(options.seeds, options.settings):
        once = partial(measure, setting, seed)
        results.ensure(once, task="wall-jump", setting=setting, seed=seed)

    groups, rows = results.grouped("setting"), []
    means = {
        key: fmean(run.steps or float("inf") for run in runs) for (key,), runs in groups.items()
    }
    for (setting,), runs in groups.items():
        crossed = sum(min(run.scores.values()) > CROSSES for run in runs)
        by_seed = (
            f"{run.seed}: {run.steps or '-'} ({', '.join(f'{s:.2f}' for s in run.scores.values())})"
            for run in runs
        )
        met = {
            "ranges": crossed == len(runs) and means[setting] <= means.get("lessons", float("inf")),
            "none": not crossed,
        }
        cells = f"{means[setting]:,.0f}", f"{crossed} of {len(runs)}", "; ".join(by_seed)
        rows.append([setting, *cells, met.get(setting, "")])
    header = ["Curriculum", "Mean steps", "Cross both walls", "By seed", "Met"]
    return harness.print_table(header, rows) and not results.failures
