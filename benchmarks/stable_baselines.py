"""Train Stable-Baselines3's PPO on balance through `gym_env` and the stand-in player.

It needs stable-baselines3. Each score is the mean reward of 20 episodes with sampled actions.
"""

import argparse
import tempfile
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks import harness
from trainers import api

GOOD_SCORE = 27.17


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--steps", type=harness.count, default=30_000)
    parser.add_argument("--seed", type=int, default=1)


def run(options: argparse.Namespace) -> bool:
    """Train, and print the scores before and after."""
    with tempfile.TemporaryDirectory() as folder:
        build = harness.stand_in(Path(folder), "balance", "--agents", "1")
        port = {"env_settings.base_port": harness.free_ports()}
        with Monitor(api.gym_env(build, single=True, overrides=port)) as env:
            model, scores = PPO("MlpPolicy", env, seed=options.seed), []
            for steps in 0, options.steps:
                model.learn(steps)
                scores.append(evaluate_policy(model, env, 20, deterministic=False)[0])
    row = [*(f"{score:.1f}" for score in scores), bool(scores[-1] >= GOOD_SCORE)]
    return harness.print_table(["Before", "After", f"At least {GOOD_SCORE}"], [row])
