import numpy as np
import pytest

from tests.support.python_games import CLOSED, choose
from trainers.envs.pettingzoo import PettingZooEnvironment
from trainers.specs import ActionSpec

SKIRMISH = "tests.support.python_games"


def look(env):
    [step] = env.poll(0)
    return {part.behavior.name: part for part in step.behaviors}


def play(env, **choices):
    ids = {behavior.name: behavior for behavior in env._codecs}
    env.act(0, {ids[name]: choose(*each) for name, each in choices.items()})
    return look(env)


def test_agents_leave_and_join_within_an_episode():
    env = PettingZooEnvironment(SKIRMISH, 1)
    assert list(look(env)["red"].decisions.ids) == [0, 1]

    red = play(env, red=[3, 2], blue=[1])["red"]
    assert list(red.endings.ids) == [0]
    assert red.endings.observations[0].tolist() == [[1, 3]]
    assert red.endings.interrupted.tolist() == [False]
    assert list(red.decisions.ids) == [1]

    red = play(env, red=[1], blue=[0])["red"]
    assert red.endings is None
    assert list(red.decisions.ids) == [1, 3]
    assert red.decisions.rewards.tolist() == [2, 0]  # the newcomer has not acted yet

    red = play(env, red=[2, 3], blue=[0])["red"]
    assert red.endings.observations[0].tolist() == [[3, 2], [3, 3]]
    assert red.endings.rewards.tolist() == [3, 3]
    assert red.endings.interrupted.tolist() == [True, True]
    assert list(red.decisions.ids) == [0, 1]
    assert not red.decisions.observations[0].any()
    assert not red.decisions.rewards.any()


def test_each_copy_gets_its_own_agents_actions_and_masks():
    env = PettingZooEnvironment(SKIRMISH, 1, copies=2)
    look(env)
    parts = play(env, red=[0, 1, 2, 3], blue=[2, 3])
    assert list(parts["red"].decisions.ids) == [1, 5]
    assert parts["red"].decisions.observations[0].tolist() == [[1, 1], [1, 3]]
    assert parts["red"].decisions.masks.all()
    assert parts["blue"].decisions.observations[0].tolist() == [[1, 2], [1, 3]]
    assert parts["blue"].decisions.masks.tolist() == [[True, False, True, True]] * 2


def test_each_behavior_is_a_team_and_each_copy_a_group():
    parts = look(PettingZooEnvironment(SKIRMISH, 1, copies=2))
    assert [part.behavior for part in parts.values()] == [("red", 0), ("blue", 1)]
    assert parts["red"].decisions.groups.tolist() == [1, 1, 2, 2]
    assert parts["blue"].decisions.groups.tolist() == [1, 2]


def test_an_agent_that_vanishes_without_a_word_is_interrupted():
    env = PettingZooEnvironment(SKIRMISH, 1, arguments={"silent": True})
    look(env)
    endings = play(env, red=[1, 1], blue=[1])["red"].endings
    assert (list(endings.ids), endings.interrupted.tolist()) == ([0], [True])


def test_a_behavior_whose_agents_are_all_gone_is_left_out():
    env = PettingZooEnvironment(SKIRMISH, 1, arguments={"names": ["scout", "red_0", "red_1"]})
    look(env)
    assert play(env, scout=[0], red=[0])["scout"].decisions is None
    assert set(play(env, red=[0])) == {"red"}


@pytest.mark.parametrize(
    ("arguments", "behaviors"),
    [
        ({}, {"red", "blue"}),
        ({"odd_one": "red_1"}, {"red_0", "red_1", "blue"}),
        ({"names": [0, 1, 2]}, {"agent"}),
        ({"names": ["r2d2", "big_dog_10", "cat-1", "cat-2"]}, {"r2d2", "big_dog", "cat"}),
    ],
)
def test_agents_share_a_behavior_by_name_if_their_spaces_agree(arguments, behaviors):
    assert set(look(PettingZooEnvironment(SKIRMISH, 1, arguments=arguments))) == behaviors


def test_every_copy_is_closed_once():
    CLOSED.clear()
    env = PettingZooEnvironment(SKIRMISH, 1, copies=2)
    env.close()
    env.close()
    assert len(CLOSED) == len(set(CLOSED)) == 2


def test_speaker_listener_is_two_seeded_behaviors_with_a_time_limit():
    pytest.importorskip("mpe2")

    def two_episodes(seed):
        env = PettingZooEnvironment("mpe2.simple_speaker_listener_v4", seed, 2, {"max_cycles": 1})
        return look(env), play(env, speaker=[0, 1], listener=[2, 3])

    first, second = two_episodes(1)
    assert first["speaker"].spec.actions == ActionSpec(0, (3,))
    assert first["listener"].spec.actions == ActionSpec(0, (5,))
    assert second["listener"].endings.interrupted.all()
    runs = [first, second, *two_episodes(2), *two_episodes(1)]
    starts = np.concatenate([parts["listener"].decisions.observations[0] for parts in runs])
    assert len(np.unique(starts[:8], axis=0)) == 8
    np.testing.assert_array_equal(starts[:4], starts[8:])
