"""Clone recordings, and predict the actions that were held out.

    python -m benchmarks.imitation Expert3DBall.demo ExpertHallway.demo ExpertPushBlock.demo

The last fifth of the episodes is held out, or of the steps if there are fewer than five episodes.
The policy has the default network, normalized, and the last fifth of the rest decides when it stops
learning. Its likeliest action is set against the constant that is best on the held-out steps.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tests.support.batches import piece
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.imitation.cloner import CloningOptimizer
from trainers.algorithms.imitation.demonstrations import recorded_episodes
from trainers.demos.reader import read_demo
from trainers.demos.table import recorded_spec
from trainers.errors import BrainyardError
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.specs import BehaviorSpec

BATCH_SIZE, LEARNING_RATE = 64, 3e-4
ROUNDS, STEPS = 40, 50


def split(episodes: Sequence[Trajectory]) -> tuple[Sequence[Trajectory], Sequence[Trajectory]]:
    """Give the first four fifths, and the rest."""
    if len(episodes) < 5:
        episodes = [piece(e, t, t + 1, "horizon") for e in episodes for t in range(e.steps)]
    cut = len(episodes) * 4 // 5
    return episodes[:cut], episodes[cut:]


def cloned(spec: BehaviorSpec, episodes: Sequence[Trajectory], seed: int) -> PolicyNetwork:
    """Fit a new policy to most of the episodes, and keep the weights that suit the others best."""
    shown, checked = (RolloutBatch(part, 1) for part in split(episodes))
    settings = BehaviorSettings(network_settings=NetworkSettings(normalize=True))
    context = TrainerContext("clone", spec, settings, np.random.default_rng(seed))
    network = PolicyNetwork(spec, settings.network_settings, context.rng)
    network.normalizer.update(dict(enumerate(shown.observations)))
    cloner, candidates = CloningOptimizer(context, network, shown, BATCH_SIZE), []
    for _ in range(ROUNDS):
        cloner.learn(STEPS, LEARNING_RATE)
        figures = {name: ours for name, (ours, _) in measure(network, checked).items()}
        merit = figures.get("Accuracy", 0) - figures.get("Squared error", 0)
        candidates.append((merit, network.state_dict()))
    network.load_state_dict(max(candidates, key=lambda candidate: candidate[0])[1])
    return network


def measure(network: PolicyNetwork, held: RolloutBatch) -> dict[str, tuple[float, float]]:
    """Give the policy's figure and the best constant's, for each kind of action."""
    policy, _ = network.policy(held.observed(np.arange(len(held.rows))), held.masks, None)
    figures = {}
    if policy.mean is not None:
        errors = network.to_game(policy.mean).numpy() - held.continuous
        figures["Squared error"] = np.square(errors).mean(), held.continuous.var(0).mean()
    if policy.branches:
        chosen = np.stack([np.argmax(logits, 1) for logits in policy.branches], 1)
        commonest = [np.unique(taken, return_counts=True)[1].max() for taken in held.discrete.T]
        figures["Accuracy"] = (chosen == held.discrete).mean(), np.mean(commonest) / len(chosen)
    return {name: (float(ours), float(constant)) for name, (ours, constant) in figures.items()}


def main() -> None:
    """Print a table row for each recording and kind of action."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    print("| Recording | Steps given, held out | Measure | Cloned | Best constant |")
    print("|---|---|---|---|---|")
    for path in options.recordings:
        demo = read_demo(path)
        spec = recorded_spec(demo)
        shown, rest = split(recorded_episodes(demo, spec))
        held, steps = RolloutBatch(rest, 1), sum(episode.steps for episode in shown)
        runs = [measure(cloned(spec, shown, seed), held) for seed in range(options.seeds)]
        for name, (_, constant) in runs[0].items():
            ours = [run[name][0] for run in runs]
            print(
                f"| `{path.stem}` | {steps:,}, {len(held.rows):,} | {name} | "
                f"{statistics.fmean(ours):.3f} ({min(ours):.3f} to {max(ours):.3f}) | "
                f"{constant:.3f} |"
            )


if __name__ == "__main__":
    try:
        main()
    except BrainyardError as error:
        sys.exit(str(error))
