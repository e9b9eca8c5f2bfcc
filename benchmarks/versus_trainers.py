"""Compare self-play, POCA and SAC with mlagents-learn's, on the same stand-in player and config.

    python benchmarks/versus_trainers.py path/to/mlagents-learn
    python benchmarks/versus_trainers.py path/to/mlagents-learn --cases poca --length 5

Speed comes from the player's trace, and counts both teams' decisions. The score is the exported
model's on a new seed: its mean reward or, in self-play, its win rate against the scene's script.
A finished run in --results is reused if its settings are the same.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from published import print_table
from runner import BRAINYARD, ROOT, RUN_ID, Game, Job, every_brain, verdict
from versus_mlagents import OURS, PEER, SIDES, WITH_THREADS, executable
from versus_report import spread

from trainers import api
from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import mean_rewards
from trainers.errors import BrainyardError
from trainers.experiments.report.estimates import lead

RATIO = 3
SCORING_SEED, SCORING_AGENTS = 1000, 1200


class Case(NamedTuple):
    """A scene, its file in `config/`, and the steps to train for."""

    scene: str
    config: str
    steps: int


CASES = {
    "self-play": Case("tennis", "tennis.yaml", 25_000),
    "poca": Case("dungeon", "dungeon.yaml", 16_000),
    "sac": Case("balance", "balance-sac.yaml", 32_000),
}


class Run(NamedTuple):
    """What one seed of one side achieved."""

    rate: float
    late_rate: float
    seconds: float
    score: float


def score(scene_name: str, run: Path) -> float:
    """Play a run's exported model. In a game of two teams, a draw is half a win."""
    scene = load_scene(scene_name)
    (behavior,) = scene.behaviors
    model = api.load_policy(run / f"{behavior}.onnx")

    def act(_: str, decisions: Decisions) -> Actions:
        no_memory = np.zeros((len(decisions.ids), 0), np.float32)
        return model.decide(decisions.observations, decisions.masks, no_memory).actions

    game = SceneEnvironment(scene_name, SCORING_SEED, agents=SCORING_AGENTS)
    reward = mean_rewards(game, act, 1, rival=scene.script())[behavior]
    return (1 + reward) / 2 if any(scene.teams) else reward


def measure(case: Case, side: str, seed: int, options: argparse.Namespace) -> Run:
    """Train one side, unless that is done, and score it."""
    changes = [every_brain("max_steps", case.steps)]
    changes += [every_brain("threaded", True)] if side in options.threaded else []
    settings = api.load_settings(ROOT / "config" / case.config, overrides=changes)
    peer = str(options.peer.with_stem("python")), "-c", WITH_THREADS.format(options.peer_threads)
    job = Job(Game(case.scene), settings, seed, peer if side == PEER else BRAINYARD)
    parent = options.results.resolve() / side
    result = job.result(parent)
    seconds = result.last_decision - result.first_decision
    return Run(
        result.rate, result.late_rate, seconds, score(case.scene, job.folder(parent) / RUN_ID)
    )


def row(name: str, steps: int, ours: Sequence[Run], peer: Sequence[Run]) -> list[str]:
    """Compare the sides. A lower score is within seed noise if Welch's 95% interval includes 0."""
    sides = ours, peer
    rates, lates = (
        [fmean(getattr(r, key) for r in runs) for runs in sides] for key in Run._fields[:2]
    )
    gap = lead(*([run.score for run in runs] for runs in sides))
    return [
        name,
        f"{steps:,}",
        " / ".join(f"{fmean(run.seconds for run in runs):.0f}" for runs in sides),
        *(spread((run.rate for run in runs), ",.0f") for runs in sides),
        f"{rates[0] / rates[1]:.1f}",
        f"{lates[0] / lates[1]:.1f}",
        *(" / ".join(f"{run.score:.3f}" for run in runs) for runs in sides),
        verdict(rates[0] >= RATIO * rates[1]),
        verdict(gap.mean + (gap.margin or 0) >= -1e-6),
    ]


def compare(options: argparse.Namespace) -> None:
    """Train the sides alternately, and print the table."""
    rows = []
    for name in options.cases:
        case = CASES[name]._replace(steps=max(round(CASES[name].steps * options.length), 1))
        runs: dict[str, list[Run]] = {side: [] for side in SIDES}
        for seed in options.seeds:
            for side in SIDES:
                runs[side].append(measure(case, side, seed, options))
        rows.append(row(name, case.steps, runs[OURS], runs[PEER]))
    speed = ["Seconds", "Brainyard", "Peer", "Ratio", "Second half"]
    scores = ["Our scores", "The peer's", f"{RATIO} times as fast", "No lower a score"]
    print_table(["Trainer", "Steps", *speed, *scores], rows)


def main() -> None:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("peer", type=executable, help="mlagents-learn, in a folder with its Python")
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3])
    add("--length", type=float, default=1, help="multiply each case's steps by this")
    add("--threaded", nargs="+", choices=SIDES, default=[], help="the sides that turn it on")
    add("--peer-threads", type=int, default=1, help="PyTorch's threads (default: %(default)s)")
    add("--results", type=Path, default=ROOT / "results" / "versus-trainers")
    try:
        compare(parser.parse_args())
    except (BrainyardError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from the last finished run.")


if __name__ == "__main__":
    main()
