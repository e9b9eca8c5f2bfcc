import pytest

from tests.support.environment_contract import EnvironmentContract
from trainers.envs.gym import GymEnvironment
from trainers.envs.pettingzoo import PettingZooEnvironment
from trainers.errors import SettingsError
from trainers.settings.parameters import Constant

GAMES = {
    "CartPole-v1": GymEnvironment,
    "Blackjack-v1": GymEnvironment,
    "tests.support.python_games:tiny/MaskedCounter-v0": GymEnvironment,
    "tests.support.python_games": PettingZooEnvironment,
}


class TestPythonGames(EnvironmentContract):
    @pytest.fixture(params=GAMES)
    def make_env(self, request):
        return lambda: GAMES[request.param](request.param, seed=1, copies=3)

    def test_a_parameter_that_the_game_does_not_read_changes_nothing(self, env):
        """These games are known to read none, so they refuse it."""
        env.set_parameters({})
        with pytest.raises(SettingsError, match=r"cannot take environment parameters \(gravity\)"):
            env.set_parameters({"gravity": Constant(value=1)})
