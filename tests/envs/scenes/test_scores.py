import json

import numpy as np
import pytest

from trainers.envs.base import Decisions
from trainers.envs.scenes.catalog import SCENES, load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.hallway import FORWARD, LEFT
from trainers.envs.scenes.scene import continuous_actions, discrete_actions
from trainers.envs.scenes.scores import Scores, mean_rewards, measure_scores, random_script
from trainers.settings.load import load_config
from trainers.settings.parameters import Constant
from trainers.settings.paths import shipped_path
from trainers.specs import ActionSpec, BehaviorSpec

# Random play stays under the first figure, and the script comes near the most that the rules allow.
BOUNDS = {
    "Balance": (3, 29.99),
    "Dungeon": (0.35, 0.633),
    "GridWorld": (0, 0.96),
    "Hallway": (0.38, 0.929),
    "Maze": (0.01, 0.999),
    "Reacher": (3, 9.7),
    "Tennis": (-0.6, -0.15),  # against the script
    "SmallWallJump": (-0.59, 0.7),
    "BigWallJump": (-0.59, 0.65),
}


def test_a_good_score_is_nine_tenths_of_the_way():
    assert Scores(random=-2, scripted=8).good == 7


@pytest.mark.parametrize("name", SCENES)
def test_the_script_plays_well_and_chance_does_not(name):
    scores = measure_scores(name, episodes=300)
    assert scores.keys() == load_scene(name).behaviors.keys()
    for behavior, (random, scripted) in scores.items():
        assert random < BOUNDS[behavior][0]
        assert scripted > BOUNDS[behavior][1]


@pytest.mark.parametrize("name", ["balance", "reacher"])
def test_doing_nothing_scores_badly(name):
    [(behavior, spec)] = load_scene(name).behaviors.items()

    def idle(_, decisions):
        return continuous_actions(np.zeros((len(decisions.ids), spec.actions.continuous)))

    assert mean_rewards(SceneEnvironment(name, 0), idle, 3)[behavior] < 5


def test_the_best_hallway_play_without_memory_is_a_guess():
    def guess(_, decisions):
        return discrete_actions(np.where(decisions.observations[0][:, 3], LEFT, FORWARD))

    rewards = mean_rewards(SceneEnvironment("hallway", 0, agents=500), guess, 4)
    assert rewards["Hallway"] == pytest.approx((1 - 0.1) / 2 - 0.07, abs=0.04)


def test_random_play_takes_every_allowed_action_and_no_other():
    script = random_script({"B": BehaviorSpec((), ActionSpec(1, (3, 2)))}, seed=0)
    masks = np.tile([True, False, True, False, True], (100, 1))
    continuous, discrete = script("B", Decisions(range(100), [], None, None, masks))
    assert set(map(tuple, discrete.tolist())) == {(0, 1), (2, 1)}
    assert -1 <= continuous.min() < -0.9 < 0.9 < continuous.max() <= 1


@pytest.mark.parametrize("name", SCENES)
def test_the_config_names_the_scenes_behaviors(name):
    settings = load_config(shipped_path(f"config/{name}.yaml"))
    assert settings.behaviors.keys() == load_scene(name).behaviors.keys()


@pytest.mark.parametrize("behavior", ["SmallWallJump", "BigWallJump"])
def test_the_script_passes_every_gate_and_the_last_lesson_is_the_default(behavior):
    scene = load_scene("wall-jump")
    curriculum = json.loads(shipped_path(f"curricula/wall-jump/{behavior}.json").read_bytes())
    [(parameter, heights)] = curriculum["parameters"].items()
    assert heights[-1] == scene.default_parameters[parameter]
    for height, threshold in zip(heights[:-1], curriculum["thresholds"], strict=True):
        env = SceneEnvironment("wall-jump", seed=0, agents=100)
        env.set_parameters({parameter: Constant(value=height)})
        assert mean_rewards(env, scene.script(), 1)[behavior] > threshold
