"""Check that Unity's own models reach Unity's benchmarks in the re-created games.

The models are PushBlock.onnx and Hallway.onnx from ML-Agents' example project. They were trained
in real Unity, so they score only where the rays, the physics and the rewards are close to it.
"""

import argparse
from pathlib import Path

from benchmarks import harness
from benchmarks.in_process import score_model

BENCHMARKS = {"PushBlock": 4.5, "Hallway": 0.7}
EPISODES = 500


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("folder", type=Path, help="holds the two models")


def run(options: argparse.Namespace) -> bool:
    """Score both, and print the table."""
    rows = []
    for name, benchmark in BENCHMARKS.items():
        model, game = options.folder / f"{name}.onnx", f"benchmarks.games.rays:{name}"
        score = score_model(model, game, 0, EPISODES)
        rows.append([name, f"{score:.2f}", benchmark, score >= benchmark])
    return harness.print_table(["Game", "Reward", "Unity's benchmark", "Met"], rows)
