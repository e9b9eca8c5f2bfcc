"""Find where an update under auto spends its processor time, for each kind of network.

Each game trains unthreaded in this process; run it on one core. The first updates compile, and are
left out. The matrix rate is NumPy's for a large float32 product. A gradient step's share of it
counts only the multiplications and additions of the network's products and convolutions.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import harness
from benchmarks.in_process import CountingEnvironment, open_game, train
from benchmarks.learning import TASKS
from trainers import api
from trainers.algorithms.evaluator import RolloutEvaluator
from trainers.algorithms.ppo.auto import AutoPPOTrainer
from trainers.algorithms.ppo.optimizer import PPOOptimizer
from trainers.networks.policy_network import PolicyNetwork

NETWORKS = {  # a task, its steps, and the most milliseconds for each that an update aims at
    "Rays": ("PushBlock", 40_000, None),
    "Rays and memory": ("Hallway", 40_000, None),
    "84x84 camera": ("DefendCenter", 6000, 2.5),
}
PARTS = {
    (PPOOptimizer, "run_epochs"): "gradients",
    (RolloutEvaluator, "evaluate_with_policy"): "estimates",
    (AutoPPOTrainer, "update"): "update",
}
COMPILING_UPDATES = 3
POSITIONS = {"conv_0": 20 * 20, "conv_1": 9 * 9}  # of the simple encoder's kernels, at 84x84


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add nothing: this benchmark has no options."""


def matrix_rate(size: int = 1024, repeats: int = 30) -> float:
    """Return the operations for each second of processor time in a large product."""
    matrix, started = np.ones((size, size), np.float32), time.process_time()
    for _ in range(repeats):
        np.dot(matrix, matrix.copy())
    return 2 * size**3 * repeats / (time.process_time() - started)


def operations(network: PolicyNetwork) -> int:
    """Count those of one sample's forward and backward pass. Observations need no gradient."""
    has_images, total = network.spec.observations[0].kind == "image", 0
    for name, variable in network.trainable.items():
        if name.endswith("kernel"):
            passes = 2 if ("conv_0" if has_images else "dense_0") in name else 3
            positions = POSITIONS.get(name.split("/")[-2], 1)
            total += 2 * passes * positions * int(np.prod(variable.shape))
    return total


def measure(name: str, steps: int) -> Counter[str]:
    """Train, and return the totals: each part's nanoseconds, new steps, samples and operations."""
    task, totals, updates = TASKS[name], Counter[str](), []

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(owner: Any, first: Any, *others: Any, **named: Any) -> Any:
            if part == "update":
                updates.append(owner)
                if len(updates) == COMPILING_UPDATES + 1:
                    totals.clear()
                totals["steps"] += sum(each.steps for each in first)
            elif part == "gradients":
                network = updates[-1].network
                samples = first.size * network.settings.sequence_length
                totals.update(samples=samples, operations=samples * operations(network))
            started = time.process_time_ns()
            result = function(owner, first, *others, **named)
            totals[part] += time.process_time_ns() - started
            return result

        return call

    changes = {"max_steps": steps, "threaded": False, **task.named}
    overrides = [harness.every_behavior(*change) for change in changes.items()]
    settings = api.load_settings(harness.CONFIGS / "auto.yaml", overrides=overrides)
    with ExitStack() as stack:
        for (owner, method), part in PARTS.items():
            stack.enter_context(patch.object(owner, method, timed(part, getattr(owner, method))))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = CountingEnvironment(open_game(task.game, 1, task.agents))
        train(settings, folder, lambda *_: None, env, seed=1)
    return totals


def run(options: argparse.Namespace) -> bool:
    """Measure each network, and print the table."""
    rate, rows = matrix_rate(), []
    for network, (task, steps, target) in NETWORKS.items():
        totals = measure(task, steps)
        milliseconds = totals["update"] / totals["steps"] / 1e6
        shares = [totals[part] / totals["update"] for part in ("gradients", "estimates")]
        shares += [1 - sum(shares), 1e9 * totals["operations"] / totals["gradients"] / rate]
        cells = [f"{milliseconds:.2f}", f"{totals['samples'] / totals['steps']:.0f}"]
        met = "" if target is None else milliseconds <= target
        rows.append([network, *cells, *(f"{share:.0%}" for share in shares), met])
    print(f"The matrix rate is {rate / 1e9:.0f} GFLOP/s.\n")
    header = ["Network", "ms a step", "Passes a step", "Gradient steps", "Estimates", "The rest"]
    return harness.print_table([*header, "Gradient steps' share of the matrix rate", "Met"], rows)
