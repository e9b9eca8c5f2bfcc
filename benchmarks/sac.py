"""Measure SAC's score on Pendulum-v1, and the share of its time that publishing takes.

    python benchmarks/sac.py pendulum
    python benchmarks/sac.py publishing

Publishing is copying and checking the arrays after an update, and opening the next ONNX Runtime
session. Its share is of the time from the first update to the last, which leaves out start-up and
compiling. The games run in this process, so a slower game would only lower it.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from published import EVALUATION_SEEDS, TARGETS, print_table, score_cells
from runner import ROOT, every_brain, verdict

from trainers import api
from trainers.algorithms.sac.trainer import SACTrainer
from trainers.algorithms.state import TrainerState
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.training.learner import Learner

LARGEST_SHARE = 0.05
PENDULUM, BALANCE = "gym:Pendulum-v1", "balance"
CONFIGS = {PENDULUM: "gym/Pendulum-v1-sac.yaml", BALANCE: "balance-sac.yaml"}
WORK = {
    "`balance`, 2x64": (BALANCE, {}),
    "The same for 100,000 steps": (BALANCE, {"max_steps": 100_000}),
    "Pendulum-v1, 2x64": (PENDULUM, {"max_steps": 6000}),
    "`balance`, 3x512, batch 128": (
        BALANCE,
        {
            "network_settings.hidden_units": 512,
            "network_settings.num_layers": 3,
            "hyperparameters.batch_size": 128,
            "max_steps": 2000,
        },
    ),
}


def load(game: str, seed: int, folder: Path, *overrides: Override) -> RunSettings:
    """Load a game's shipped SAC config."""
    run = [
        Override(("env_settings", "env_path"), game),
        Override(("env_settings", "seed"), seed),
        Override(("checkpoint_settings", "results_dir"), str(folder)),
    ]
    return api.load_settings(ROOT / "config" / CONFIGS[game], overrides=[*run, *overrides])


def pendulum(folder: Path, seeds: Sequence[int]) -> bool:
    """Score each seed's final model on 100 deterministic episodes that it has never seen."""
    scores, steps = [], []
    deterministic = every_brain("network_settings.deterministic", True)
    for seed in seeds:
        run = api.train(load(PENDULUM, seed, folder / str(seed)))
        steps += [brain.step for brain in run.checkpoint().brains.values()]
        playing = load(PENDULUM, seed + EVALUATION_SEEDS, folder / str(seed), deterministic)
        scores += [score.mean for score in api.evaluate(playing, episodes=100).values()]
    target = TARGETS["Pendulum-v1"].reach
    met = statistics.mean(scores) >= target
    print_table(
        ["Steps", f"Seeds {' / '.join(map(str, seeds))}", "Mean", "Target", "Reached"],
        [[f"{max(steps):,}", *score_cells(scores), f"{target:,}", verdict(met)]],
    )
    return met


@contextlib.contextmanager
def timed(owner: type, method: str) -> Iterator[list[tuple[float, float]]]:
    """Note when each call of a method starts and ends."""
    original, spans = getattr(owner, method), []

    def call(*arguments: object) -> object:
        started = time.perf_counter()
        result = original(*arguments)
        spans.append((started, time.perf_counter()))
        return result

    with mock.patch.object(owner, method, call):
        yield spans


def publishing(folder: Path, seeds: Sequence[int]) -> bool:
    """Time publishing in one run of each kind of work, on the first seed."""
    rows, shares = [], []
    for index, (name, (game, changes)) in enumerate(WORK.items()):
        overrides = map(every_brain, changes, changes.values())
        with (
            timed(TrainerState, "update") as updates,
            timed(SACTrainer, "update") as learning,
            timed(TrainerState, "_normalize") as normalizing,
            timed(Learner, "policy") as sessions,
        ):
            api.train(load(game, seeds[0], folder / str(index), *overrides))
        first, last = updates[0][0], sessions[-1][1]
        updating, learned, normalized, opening = (
            sum(end - start for start, end in spans if start >= first)
            for spans in (updates, learning, normalizing, sessions)
        )
        seconds = updating - learned - normalized + opening
        shares.append(share := seconds / (last - first))
        each = f"{1000 * seconds / len(updates):.1f}"
        rows.append([name, str(len(updates)), each, f"{share:.1%}", verdict(share < LARGEST_SHARE)])
    print_table(["Work", "Snapshots", "ms each", "Share", f"Under {LARGEST_SHARE:.0%}"], rows)
    return max(shares) < LARGEST_SHARE


def main() -> None:
    """Exit with 1 if the target is missed."""
    checks = {"pendulum": pendulum, "publishing": publishing}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if checks[options.check](Path(folder), options.seeds) else 1)


if __name__ == "__main__":
    main()
