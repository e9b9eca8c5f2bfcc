import numpy as np
import pytest

from trainers.envs.base import Actions
from trainers.envs.scenes.balance import Balance
from trainers.envs.scenes.dungeon import STAND, TO_DOOR, TO_DRAGON, Dungeon
from trainers.envs.scenes.gridworld import GridWorld
from trainers.envs.scenes.hallway import FORWARD, LEFT, RIGHT, Hallway
from trainers.envs.scenes.reacher import Reacher
from trainers.envs.scenes.scene import Parameters, continuous_actions, discrete_actions
from trainers.envs.scenes.tennis import Tennis
from trainers.envs.scenes.wall_jump import BIG, SMALL, WallJump


def started(kind, count, **parameters):
    random = np.random.default_rng(0)
    scene = kind(count, random)
    scene.begin(scene.agents, Parameters({**kind.default_parameters, **parameters}, random))
    return scene


def choose(scene, *moves):
    [name] = scene.behaviors
    return scene.advance({name: discrete_actions(np.array(moves))})


def test_a_ball_rolls_down_the_tilt_as_gravity_says():
    scene = started(Balance, 1, gravity=7)
    scene.tilt[:], scene.position[:] = np.arcsin([0.2, 0]), 0
    outcome = scene.advance({"Balance": continuous_actions(np.zeros((1, 2)))})
    assert (outcome.rewards[0], outcome.ended[0]) == (0.1, False)
    # 5/7 * 7 * 0.2 * 0.1 s gives a speed of 0.1, which covers 0.01, a fifth of it downward.
    expected = [np.arcsin(0.2), 0, 0.01, 0, -0.002, 0.1, 0, -0.02]
    np.testing.assert_allclose(scene.observe("Balance")[0][0], expected, atol=1e-7)


def test_the_platform_has_limits_of_speed_and_tilt():
    scene = started(Balance, 1)
    scene.tilt[:] = np.radians([0, -24])
    scene.advance({"Balance": continuous_actions(np.array([[50, -1]]))})
    np.testing.assert_allclose(np.degrees(scene.tilt), [[2, -25]])


def test_the_sign_leaves_no_trace_after_the_first_decision():
    scene = started(Hallway, 2)
    scene.sign[:] = LEFT, RIGHT
    assert scene.observe("Hallway")[0].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
    for first_moves in (FORWARD, LEFT), (LEFT, RIGHT), (RIGHT, FORWARD):
        scene.cell[:] = 0
        choose(scene, *first_moves)
        for move in LEFT, RIGHT, *[FORWARD] * 7:
            np.testing.assert_array_equal(*scene.observe("Hallway")[0])
            assert not choose(scene, move, move).ended.any()
        assert scene.observe("Hallway")[0].tolist() == [[0, 0, 1, 1]] * 2


def test_the_turn_is_judged_by_the_sign():
    scene = started(Hallway, 2, corridor_length=1)
    scene.sign[:] = LEFT, RIGHT
    choose(scene, FORWARD, FORWARD)
    rewards, ended, statistics, _ = choose(scene, LEFT, LEFT)
    assert rewards == pytest.approx([0.99, -0.11])
    assert ended.all()
    assert [statistic.value for statistic in statistics] == [1, 0]


def test_the_grid_is_drawn_and_its_edges_are_masked():
    scene = started(GridWorld, 1)
    scene.places[0] = (1, 2), (4, 0), (0, 4)
    expected = np.zeros((40, 40, 3), np.uint8)
    expected[8:16, 16:24, 0] = expected[32:, :8, 1] = expected[:8, 32:, 2] = 255
    np.testing.assert_array_equal(scene.observe("GridWorld")[0][0], expected)
    assert scene.allowed("GridWorld").tolist() == [[False, True, True, False]]


def test_the_goal_is_rewarded_and_the_pit_penalized():
    scene = started(GridWorld, 3)
    scene.places[:] = (1, 2), (3, 2), (2, 2)
    rewards, ended, *_ = choose(scene, 0, 1, 2)
    assert rewards == pytest.approx([-1.01, 0.99, -0.01])
    assert ended.tolist() == [True, True, False]


def test_pit_goal_and_agent_start_apart():
    assert all(len(np.unique(places, axis=0)) == 3 for places in started(GridWorld, 300).places)


def crossings(height, jumps):
    """Drive both behaviors flat out, and return which agents get over the wall."""
    scene = started(WallJump, 40, small_wall_height=height, big_wall_height=height)
    crossed = np.zeros(40, bool)
    for _ in range(scene.time_limit):
        jump, big = jumps(scene), scene.big
        actions = {
            SMALL: discrete_actions(np.ones((~big).sum()), jump[~big]),
            BIG: Actions(np.ones((big.sum(), 1)), jump[big, None]),
        }
        crossed |= scene.advance(actions).ended
    return crossed


def test_hopping_clears_a_low_wall_only():
    assert crossings(0.5, lambda scene: np.ones(40)).all()
    assert not crossings(2, lambda scene: np.ones(40)).any()


def test_a_high_wall_takes_one_jump_at_the_right_place():
    assert crossings(5, lambda scene: scene.distance < 2).all()
    assert not crossings(5, lambda scene: scene.distance < 10).any()
    assert not crossings(5, lambda scene: scene.distance == 0).any()
    assert not crossings(5, lambda scene: np.zeros(40)).any()


def test_crossing_is_rewarded_and_reports_the_height():
    scene = started(WallJump, 1)
    scene.big[:], scene.wall[:], scene.distance[:] = False, 0.5, 0
    rewards, ended, statistics, _ = scene.advance({SMALL: discrete_actions([1], [1])})
    assert (rewards[0], ended[0]) == (0.99, True)
    assert statistics == [("WallJump/Small Height Cleared", 0.5, "average")]


def test_each_behavior_gets_its_own_wall_and_only_the_big_one_has_wind():
    scene = started(WallJump, 40, small_wall_height=1, big_wall_height=3)
    small, big = scene.agents_of(SMALL), scene.agents_of(BIG)
    assert (set(scene.wall[small]), set(scene.wall[big])) == ({1}, {3})
    assert scene.wind[big].all()
    assert not scene.wind[small].any()


def test_the_reward_falls_with_the_distance_from_hand_to_target():
    scene = started(Reacher, 1)
    scene.centers[0], scene.spokes[0] = (1 + 0.2j, 0.4), 0  # both hands are at 1
    outcome = scene.advance({"Reacher": continuous_actions(np.zeros((1, 20)))})
    assert outcome.rewards == pytest.approx([0.1 * (1 - (0.2 + 0.6) / 2)])
    assert scene.observe("Reacher")[0][0, [78, 157]] == pytest.approx([0.2, 0.6])


def test_a_joint_settles_at_its_command_and_carries_the_rest_of_its_arm():
    scene = started(Reacher, 1)
    for _ in range(60):
        scene.advance({"Reacher": continuous_actions(np.eye(1, 20, 5))})
    hands = scene.observe("Reacher")[0].reshape(2, 79)[:, 28:30]
    np.testing.assert_allclose(hands, [[0.5 + np.cos(0.6) / 2, np.sin(0.6) / 2], [1, 0]], atol=1e-6)


@pytest.mark.parametrize(("racket", "rewards"), [(0.5, [0, 0]), (0.2, [1, -1])])
def test_a_ball_within_reach_goes_back_and_any_other_ends_the_match(racket, rewards):
    scene = started(Tennis, 2)
    scene.rackets[:], scene.ball[:], scene.drift[:] = (0, racket), 0.4, 0.2
    scene.receiver[:] = scene.flight_left[:] = 1
    seen = scene.observe("Tennis")[0]
    np.testing.assert_allclose(seen[1], [racket, 0, 0.4, 2 / 3, 1, 1 / 3], atol=1e-6)
    np.testing.assert_allclose(seen[0], [0, racket, 0.4, 2 / 3, 0, 1 / 3], atol=1e-6)
    outcome = choose(scene, 0, 0)
    assert outcome.rewards.tolist() == rewards
    assert outcome.ended.tolist() == [any(rewards)] * 2
    assert scene.receiver[0] == any(rewards)


def test_the_door_opens_only_once_the_dragon_has_taken_one_life():
    scene = started(Dungeon, 3)
    scene.cell[:] = 3, -3, -3
    assert not choose(scene, TO_DOOR, STAND, STAND).ended.any()
    fight = choose(scene, STAND, TO_DRAGON, TO_DRAGON)
    assert (fight.ended.tolist(), fight.rewards.tolist()) == ([0, 1, 0], [0, -0.1, 0])
    assert not fight.group_rewards.any()
    escape = choose(scene, STAND, STAND, STAND)
    assert (escape.ended.all(), escape.group_rewards.tolist()) == (True, [1, 1, 1])
