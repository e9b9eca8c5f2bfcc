"""Train each scene with its shipped config through the stand-in player, and score its models.

    python benchmarks/scenes.py --jobs 2
    python benchmarks/scenes.py hallway no-memory --seeds 1
    python benchmarks/scenes.py --3dball ml-agents/config/ppo/3DBall.yaml

A run passes if its last episodes and its exported model both reach the good score in the last
lesson, and agree. The control passes if its model does no better than guessing. The exit status is
1 on a miss. A finished run in --results is reused if its settings are the same, so after a change
to the code, give a new folder.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from published import EVALUATION_SEEDS, in_subprocess, print_table
from pydantic import BaseModel
from runner import (
    ROOT,
    RUN_ID,
    WINDOW,
    Game,
    Job,
    every_brain,
    free_ports,
    scene_settings,
    stored,
    verdict,
)

from trainers import api
from trainers.envs.scenes.scores import measure_scores
from trainers.envs.standin.executable import write_player
from trainers.errors import BrainyardError, SettingsError
from trainers.settings.overrides import parse_override
from trainers.settings.run import RunSettings

SCENES = ["balance", "hallway", "gridworld", "wall-jump"]
CONTROL = "no-memory"
BEST_GUESS = 0.38  # hallway's mean reward for walking straight there and turning at random
STANDARD_ERRORS = 3
AGREEMENT = 0.05  # of the way from random to scripted play: a gap that is small whatever the noise


class Case(NamedTuple):
    """A scene and the settings to train it with."""

    title: str
    scene: str
    settings: RunSettings
    is_control: bool = False


class Evaluation(BaseModel):
    """The exported models' scores, by behavior."""

    scores: dict[str, api.Score]


def cases(options: argparse.Namespace) -> Iterator[Case]:
    """List what a command line asks for."""
    overrides = [parse_override(text) for text in options.set]
    for name in options.cases:
        if name == CONTROL:
            forgetful = every_brain("network_settings.memory", None)
            settings = scene_settings("hallway", *overrides, forgetful)
            yield Case("`hallway` without memory", "hallway", settings, is_control=True)
        elif name != "3dball":
            yield Case(f"`{name}`", name, scene_settings(name, *overrides))
    if options.ball:
        settings = api.load_settings(options.ball, overrides=overrides)
        if "3DBall" not in settings.behaviors:
            raise SettingsError(f"{options.ball} has no behavior named 3DBall.")
        renamed = settings.model_copy(
            update={"behaviors": {"Balance": settings.behaviors["3DBall"]}}
        )
        yield Case(f"`balance` with `{options.ball.name}`", "balance", renamed)


def evaluate(job: Job, folder: Path, episodes: int) -> Evaluation:
    """Play a run's `.onnx` files on a new seed, at the scene's own parameters: its last lesson."""
    models = api.load_run(folder / RUN_ID).models()
    settings = {
        "env_settings": {
            "env_path": str(write_player(folder / "Examiner", job.game.scene)),
            "base_port": free_ports(1)[0],
            "seed": job.seed + EVALUATION_SEEDS,
        },
        "checkpoint_settings": {
            "results_dir": str(folder),
            "inference": True,
            "models": {behavior: str(path) for behavior, path in models.items()},
        },
    }
    return Evaluation(scores=api.evaluate(RunSettings.model_validate(settings), episodes=episodes))


def examine(case: Case, seed: int, results: Path, episodes: int) -> list[tuple[list[str], bool]]:
    """Train and evaluate, unless that is done. Give each brain's cells and whether it passed."""
    job = Job(Game(case.scene), case.settings, seed)
    result, folder = job.result(results), job.folder(results)
    measure = partial(in_subprocess, evaluate, job, folder, episodes)
    models = stored(folder / f"evaluation-{episodes}.json", Evaluation, measure).scores

    rows = []
    for behavior, scores in measure_scores(case.scene).items():
        model, (_, rewards) = models[behavior], result.curve(behavior, standard=True)
        trained = rewards[-1] if len(rewards) else math.nan
        noise = STANDARD_ERRORS * model.std * math.sqrt(1 / WINDOW + 1 / model.episodes)
        small = AGREEMENT * (scores.scripted - scores.random)
        agrees = abs(model.mean - trained) <= max(noise, small)
        if case.is_control:
            ceiling = BEST_GUESS + STANDARD_ERRORS * model.std / math.sqrt(model.episodes)
            target, reached = f"chance, {BEST_GUESS}", model.mean <= ceiling
        else:
            target, reached = (
                f"{scores.good:.2f}",
                trained >= scores.good and model.mean >= scores.good,
            )
        cells = [
            case.title,
            behavior,
            str(seed),
            f"{trained:.2f}" if len(rewards) else f"under {WINDOW} episodes in the last lesson",
            f"{model.mean:.2f} ± {model.high - model.mean:.2f}",
            target,
            verdict(reached),
            verdict(agrees),
        ]
        rows.append((cells, reached and agrees))
    return rows


def run(options: argparse.Namespace) -> bool:
    """Print the table, and tell whether every run passed."""
    work = [(case, seed) for case in cases(options) for seed in options.seeds]
    each = partial(examine, results=options.results.resolve(), episodes=options.episodes)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = [row for found in pool.map(each, *zip(*work, strict=True)) for row in found]
    header = ["Scene", "Brain", "Seed", "Training", "Exported model", "Target", "Met", "Agree"]
    print_table(header, [cells for cells, _ in rows])
    return all(passed for _, passed in rows)


def main() -> None:
    """Read the command line."""
    known = [*SCENES, "reacher", CONTROL, "3dball"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", help=f"any of {', '.join(known)}")
    add("--3dball", dest="ball", type=Path, metavar="YAML", help="Unity's config, for balance")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3])
    add("--episodes", type=int, default=300, help="to evaluate each brain on")
    add("--jobs", type=int, default=1, help="runs at a time")
    add("--results", type=Path, default=ROOT / "results" / "scenes")
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    options.cases = options.cases or [*SCENES, CONTROL, *(["3dball"] if options.ball else [])]
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"unknown case {', '.join(unknown)}; choose from {', '.join(known)}")
    if ("3dball" in options.cases) != bool(options.ball):
        parser.error("the case 3dball and --3dball go together")
    if options.jobs < 1 or options.episodes < 2:
        parser.error("--jobs must be at least 1, and --episodes at least 2")
    try:
        sys.exit(0 if run(options) else 1)
    except (BrainyardError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
