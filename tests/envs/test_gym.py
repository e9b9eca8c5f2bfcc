from contextlib import closing

import gymnasium
import numpy as np
import pytest

from tests.support.python_games import CLOSED, choose
from trainers.envs.base import Actions, BehaviorId
from trainers.envs.gym import GymEnvironment, behavior_name
from trainers.envs.lockstep import first_seeds
from trainers.errors import GameError


def look(env):
    [step] = env.poll(0)
    [part] = step.behaviors
    return part


def play(env, part, actions):
    env.act(0, {part.behavior: actions})
    return look(env)


def test_an_ending_keeps_its_final_observation_though_the_game_reuses_the_array():
    env = GymEnvironment("tiny/Counter-v0", 1, copies=3)
    part = play(env, look(env), choose(0, 2, 1))
    assert part.behavior == BehaviorId("tiny-Counter-v0")
    assert list(part.endings.ids) == [1]
    assert part.endings.observations[0].tolist() == [[1, 2]]
    assert part.endings.rewards.tolist() == [1]
    assert list(part.decisions.ids) == [0, 1, 2]
    assert part.decisions.observations[0].tolist() == [[1, 0], [0, 0], [1, 1]]
    assert part.decisions.rewards.tolist() == [1, 0, 1]


def test_only_a_time_limit_without_a_terminal_state_is_an_interruption():
    env = GymEnvironment("tiny/Counter-v0", 1, 2, {"max_episode_steps": 1})
    assert play(env, look(env), choose(0, 2)).endings.interrupted.tolist() == [True, False]


def test_copies_follow_gymnasium_itself_across_episodes():
    env = GymEnvironment("CartPole-v1", 7, copies=2)
    reference = gymnasium.make("CartPole-v1")
    expected, _ = reference.reset(seed=first_seeds(7, 2)[1])
    part, episodes = look(env), 0
    for _ in range(40):
        np.testing.assert_array_equal(part.decisions.observations[0][1], expected)
        part = play(env, part, choose(0, 1))
        expected, _, terminated, _, _ = reference.step(1)
        if terminated:
            np.testing.assert_array_equal(part.endings.observations[0][-1], expected)
            expected, _ = reference.reset()
            episodes += 1
    assert episodes >= 3


def test_no_two_copies_or_neighboring_seeds_start_alike():
    starts = [
        look(GymEnvironment("CartPole-v1", seed, 4)).decisions.observations[0] for seed in (1, 2, 1)
    ]
    assert len(np.unique(np.concatenate(starts[:2]), axis=0)) == 8
    np.testing.assert_array_equal(starts[0], starts[2])


def test_pendulum_gets_its_full_torque_and_no_more():
    env = GymEnvironment("Pendulum-v1", 1, copies=3)
    actions = Actions(np.array([[0.5], [-1], [7]], np.float32), np.zeros((3, 0), np.int32))
    play(env, look(env), actions)
    assert [copy.unwrapped.last_u for copy in env._copies] == [1, -2, 2]


def test_hidden_velocities_leave_position_and_angle():
    hidden, full = (GymEnvironment(name, 3) for name in ("CartPoleNoVel-v1", "CartPole-v1"))
    seen, whole = (play(env, look(env), choose(1)).decisions for env in (hidden, full))
    np.testing.assert_array_equal(seen.observations[0], whole.observations[0][:, [0, 2]])
    assert gymnasium.spec("CartPoleNoVel-v1").max_episode_steps == 500


def test_masks_come_from_the_info():
    [task] = [name for name in gymnasium.registry if name.startswith("Taxi-")]
    decisions = look(GymEnvironment(task, 1, copies=4)).decisions
    taxi = gymnasium.make(task).unwrapped
    expected = [taxi.action_mask(state) for state in decisions.observations[0].argmax(axis=1)]
    np.testing.assert_array_equal(decisions.masks, expected)
    assert not decisions.masks.all()


def test_masks_come_from_a_method_and_follow_a_new_episode():
    env = GymEnvironment("tiny/MaskedCounter-v0", 1, copies=2)
    part = play(env, look(env), choose(1, 2))
    assert part.decisions.masks.tolist() == [[True, False, True], [False, True, True]]


def test_a_reset_voids_the_unanswered_step_and_reports_no_ending():
    env = GymEnvironment("tiny/Counter-v0", 1)
    part = play(env, look(env), choose(1))
    assert env.poll(0) == []
    env.reset()
    part = play(env, part, choose(2))
    assert part.endings is None
    assert part.decisions.observations[0].tolist() == [[0, 0]]


def test_every_copy_is_closed_once():
    CLOSED.clear()
    with closing(GymEnvironment("tiny/Counter-v0", 1, copies=2)) as env:
        env.close()
    assert len(CLOSED) == len(set(CLOSED)) == 2


def test_a_failed_start_closes_what_it_built():
    CLOSED.clear()
    with pytest.raises(GameError, match="Cannot start gym:tiny/Wordy-v0: its 'observation' is a T"):
        GymEnvironment("tiny/Wordy-v0", 1, copies=2)
    assert len(CLOSED) == 2


def test_a_crash_in_the_game_says_where():
    env = GymEnvironment("tiny/Counter-v0", 1, arguments={"fails_at": 1})
    with pytest.raises(GameError, match=r"the physics blew up .*python_games\.py, line \d+"):
        play(env, look(env), choose(0))


def test_behavior_names_drop_the_module_and_hold_no_slash():
    assert behavior_name("CartPole-v1") == "CartPole-v1"
    assert behavior_name("ale_py:ALE/Pong-v5") == "ALE-Pong-v5"
