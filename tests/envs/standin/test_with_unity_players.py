"""The stand-in's encoder and the trainer's decoder, which share no code, against each other."""

from contextlib import closing

import numpy as np
import pytest

from tests.support.environment_contract import EnvironmentContract
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import mean_rewards
from trainers.envs.standin.encoding import Package, _SensorEncoder
from trainers.envs.standin.executable import write_player
from trainers.envs.unity import messages
from trainers.envs.unity.environment import UnityPlayers
from trainers.settings.run import EngineSettings, EnvSettings
from trainers.specs import ObservationSpec


def open_players(folder, scene, *options):
    path = write_player(folder / "game", scene, *options)
    settings = EnvSettings(env_path=str(path), seed=3, base_port=7350)
    return UnityPlayers(settings, EngineSettings(), log_dir=folder)


class TestContract(EnvironmentContract):
    steps = 150

    @pytest.fixture
    def make_env(self, tmp_path):
        return lambda: open_players(tmp_path, "wall-jump", "--odd-timing")


@pytest.mark.parametrize(
    "arguments",
    [
        "balance --package-version 1.0.8",
        "hallway --package-version 1.6.0",
        "gridworld",
        "gridworld --package-version 2.0.1",
        "reacher",
        "wall-jump",
    ],
)
def test_the_script_scores_the_same_over_the_wire(tmp_path, arguments):
    name, *options = arguments.split()
    expected = mean_rewards(SceneEnvironment(name, seed=3), load_scene(name).script(), 2)
    with closing(open_players(tmp_path, name, *options)) as players:
        assert mean_rewards(players, load_scene(name).script(), 2) == pytest.approx(expected)


@pytest.mark.parametrize(("version", "flag"), [("2.0.0", messages.GOAL_SIGNAL), ("1.9.1", 0)])
def test_a_goal_is_flagged_by_the_packages_that_have_goals(version, flag):
    encoder = _SensorEncoder(ObservationSpec((1,), is_goal=True), Package(version), False)
    [field] = encoder.fields(np.ones((1, 1), np.float32))
    assert messages.AgentInfoProto.FromString(field).observations[0].observation_type == flag
