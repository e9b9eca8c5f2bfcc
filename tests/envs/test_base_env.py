import numpy as np
import pytest

from tests.support.environment_contract import EnvironmentContract
from trainers.envs.base import Actions, BehaviorId, GameClosed, Statistic
from trainers.envs.base_env import BaseEnvAdapter
from trainers.errors import GameError, SettingsError
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Uniform
from trainers.specs import ActionSpec, ObservationSpec

# isort: split
from mlagents_envs import base_env as mlagents
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityCommunicatorStoppedException, UnityTimeOutException
from mlagents_envs.mock_communicator import MockCommunicator
from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

SPEC = mlagents.BehaviorSpec(
    [
        mlagents.ObservationSpec((1,), (1,), mlagents.ObservationType.GOAL_SIGNAL, "goal"),
        mlagents.ObservationSpec((3, 2, 4), (1, 2, 2), mlagents.ObservationType.DEFAULT, "eye"),
    ],
    mlagents.ActionSpec(1, (2, 3)),
)
PICTURE = np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4)
ACTIONS = Actions(np.float32([[0.5]]), np.int32([[1, 2]]))
KICKER = BehaviorId("Kicker", 1)


class Pitch(mlagents.BaseEnv):
    """A kicker decides at every step. A keeper appears at step 1, only to be interrupted."""

    def __init__(self, failure=None):
        self.failure, self.received, self.closings = failure, [], 0
        self.clock = np.zeros((1, 1), np.float32)

    @property
    def behavior_specs(self):
        return {"Kicker?team=1": SPEC} | ({"Keeper": SPEC} if self.received else {})

    def reset(self):
        self.clock[:] = 0

    def step(self):
        if self.failure:
            raise self.failure
        self.clock += 1

    def get_steps(self, behavior_name):
        seen = [self.clock, PICTURE]
        if behavior_name == "Kicker?team=1":
            forbidden = [np.array([[True, False]]), np.array([[False, False, True]])]
            deciding = mlagents.DecisionSteps(seen, self.clock[0], [7], forbidden, [1], [0.25])
            return deciding, mlagents.TerminalSteps.empty(SPEC)
        ending = mlagents.TerminalSteps(seen, [-1], [True], [9], [1], [2])
        late = self.clock.item() > 1
        return mlagents.DecisionSteps.empty(SPEC), mlagents.TerminalSteps.empty(
            SPEC
        ) if late else ending

    def set_actions(self, behavior_name, action):
        self.received.append((behavior_name, action.continuous.tolist(), action.discrete.tolist()))

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise AssertionError("actions are set in batches")

    def close(self):
        self.closings += 1


class TestContract(EnvironmentContract):
    @pytest.fixture
    def make_env(self):
        return lambda: BaseEnvAdapter(Pitch(), parameters=EnvironmentParametersChannel())


def play(env):
    env.act(0, {KICKER: ACTIONS})
    return env.poll(0)[0].behaviors


def test_specs_teams_images_and_masks_are_translated():
    [kicker] = BaseEnvAdapter(Pitch()).poll(0)[0].behaviors
    assert kicker.behavior == KICKER
    assert kicker.spec.actions == ActionSpec(1, (2, 3))
    assert kicker.spec.observations == (
        ObservationSpec((1,), "goal", is_goal=True),
        ObservationSpec((2, 4, 3), "eye"),
    )
    assert kicker.decisions.ids == [7]
    assert kicker.decisions.observations[1][0, 1, 2].tolist() == [6, 14, 22]
    assert kicker.decisions.masks.tolist() == [[False, True, True, True, False]]
    assert kicker.decisions.group_rewards.tolist() == [0.25]
    assert kicker.decisions.groups.tolist() == [1]


def test_actions_arrive_and_late_behaviors_appear():
    game = Pitch()
    env = BaseEnvAdapter(game)
    env.poll(0)
    kicker, keeper = play(env)
    assert game.received == [("Kicker?team=1", [[0.5]], [[1, 2]])]
    assert (keeper.behavior, keeper.decisions) == (BehaviorId("Keeper"), None)
    assert (keeper.endings.ids, keeper.endings.interrupted.tolist()) == ([9], [True])
    assert (keeper.endings.rewards.tolist(), keeper.endings.group_rewards.tolist()) == ([-1], [2])

    assert [part.behavior for part in play(env)] == [KICKER]
    assert kicker.decisions.observations[0].item() == kicker.decisions.rewards.item() == 1

    env.reset()
    assert [(part.behavior, part.endings) for part in play(env)] == [(KICKER, None)]
    env.close()
    env.close()
    assert game.closings == 1


@pytest.mark.parametrize(
    ("failure", "expected"),
    [(UnityCommunicatorStoppedException(), GameClosed), (UnityTimeOutException(), GameError)],
)
def test_a_stopped_game_is_told_from_a_broken_one(failure, expected):
    env = BaseEnvAdapter(Pitch(failure))
    env.poll(0)
    with pytest.raises(expected):
        play(env)


def test_parameters_go_through_the_games_channel():
    channel, expected = EnvironmentParametersChannel(), EnvironmentParametersChannel()
    BaseEnvAdapter(Pitch(), parameters=channel).set_parameters(
        {
            "a": Constant(value=1),
            "b": Uniform(min_value=2, max_value=3, seed=4),
            "c": Gaussian(mean=5, st_dev=6, seed=7),
            "d": MultiRangeUniform(intervals=((1, 2), (3, 4)), seed=8),
        }
    )
    expected.set_float_parameter("a", 1)
    expected.set_uniform_sampler_parameters("b", 2, 3, 4)
    expected.set_gaussian_sampler_parameters("c", 5, 6, 7)
    expected.set_multirangeuniform_sampler_parameters("d", [(1, 2), (3, 4)], 8)
    assert channel.message_queue == expected.message_queue


def test_parameters_without_a_channel_are_refused():
    env = BaseEnvAdapter(Pitch())
    env.set_parameters({})
    with pytest.raises(SettingsError, match=r"\(height\).*parameters=channel"):
        env.set_parameters({"height": Constant(value=1)})


def test_statistics_are_reported_once():
    channel, message = StatsSideChannel(), OutgoingMessage()
    message.write_string("Goals")
    message.write_float32(2)
    message.write_int32(1)
    channel.on_message_received(IncomingMessage(bytes(message.buffer)))
    env = BaseEnvAdapter(Pitch(), statistics=channel)
    assert env.poll(0)[0].statistics == [Statistic("Goals", 2, "most_recent")]
    env.act(0, {KICKER: ACTIONS})
    assert env.poll(0)[0].statistics == []


def test_a_unity_environment_plays_through_its_own_decoder(monkeypatch):
    peer = MockCommunicator(discrete_action=False, visual_inputs=0)  # three agents; one is done
    monkeypatch.setattr(UnityEnvironment, "_get_communicator", staticmethod(lambda *_: peer))
    env = BaseEnvAdapter(UnityEnvironment())
    [first] = env.poll(0)[0].behaviors
    env.act(0, {first.behavior: Actions(np.zeros((2, 2), np.float32), np.zeros((2, 0), np.int32))})
    [second] = env.poll(0)[0].behaviors
    env.close()
    assert first.endings is None
    assert (second.decisions.ids, second.endings.ids) == ([0, 1], [2])
    assert second.decisions.observations[0].tolist() == [[1, 2, 3]] * 2
    assert peer.has_been_closed
