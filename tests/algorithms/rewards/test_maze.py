"""Curiosity and RND each find the maze's reward, which plain PPO misses."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from trainers import api
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.maze import GOAL, LEADS_TO, START, Maze
from trainers.settings.run import RunSettings

CONFIG = Path(__file__).parents[3] / "config/maze.yaml"


def learned_score(folder, signal):
    """Train the shipped config, with `signal` or nothing in the place of curiosity."""
    config = yaml.safe_load(CONFIG.read_text(encoding="utf-8"))
    behavior = config["behaviors"]["Maze"]
    behavior["stop_reward"] = 0.95
    shipped = behavior["reward_signals"].pop("curiosity")
    behavior["reward_signals"] |= {signal: shipped} if signal else {}
    run = {"env_settings": {"seed": 1}, "checkpoint_settings": {"results_dir": str(folder)}}
    settings = RunSettings.model_validate(config | run)
    api.train(settings, env=SceneEnvironment("maze", 1))
    return api.evaluate(settings, episodes=320, env=SceneEnvironment("maze", 2))["Maze"].mean


def test_the_goal_is_24_moves_away_and_random_play_all_but_never_gets_there():
    chance, arrivals = np.eye(len(LEADS_TO))[START], []
    for _ in range(Maze.time_limit):
        chance = np.bincount(LEADS_TO.ravel(), chance.repeat(4) / 4)
        arrivals.append(chance[GOAL])
        chance[GOAL] = 0
    assert np.flatnonzero(arrivals)[0] + 1 == 24
    assert sum(arrivals) < 1e-6


@pytest.mark.parametrize("signal", ["curiosity", "rnd"])
def test_a_reward_of_its_own_leads_the_agent_to_the_goal(tmp_path, signal):
    assert learned_score(tmp_path, signal) > 0.9


def test_plain_ppo_misses_the_goal(tmp_path):
    assert learned_score(tmp_path, None) < 0.01
