"""Games as Gymnasium and PettingZoo environments."""

import subprocess
import sys
from contextlib import closing
from typing import ClassVar

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import (
    FlattenObservation,
    NormalizeObservation,
    RecordEpisodeStatistics,
)
from pettingzoo.test import parallel_api_test, parallel_seed_test

from tests.support.wire import free_port
from trainers import api
from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.envs.scenes.scene import Outcome, Scene
from trainers.envs.standin.executable import write_player
from trainers.envs.wrappers.gym import UnityVectorEnv
from trainers.envs.wrappers.synchronized import SynchronizedGame
from trainers.errors import BrainyardError, GameError
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # unbounded boxes, and no spec


def port():
    return {"env_settings.base_port": free_port(), "env_settings.seed": 1}


def test_a_build_with_one_agent_passes_gymnasiums_check(tmp_path):
    build = write_player(tmp_path / "Ball", "balance", "--agents", "1")
    with api.gym_env(build, single=True, overrides=port()) as env:
        check_env(env, skip_render_check=True)
        env.reset()
        while not (step := env.step(np.float32([1, 1])))[2]:
            assert step[1] == pytest.approx(0.1)
        first, _ = env.reset()
        assert step[1] == -1 and not np.array_equal(first, step[0])


@pytest.mark.parametrize(("scene", "copies"), [("hallway", 2), ("gridworld", 1), ("tennis", 1)])
def test_a_vector_env_keeps_to_its_spaces_and_repeats_a_seed(scene, copies):
    def play():
        env.action_space.seed(0)
        seen, rewards = env.reset(seed=3)[0], []
        for _ in range(60):
            assert seen in env.observation_space
            seen, reward, terminated, truncated, info = env.step(env.action_space.sample())
            ended = terminated | truncated
            np.testing.assert_equal(info.get("_final_obs", ended & False), ended)
            assert all(
                x in env.single_observation_space for x in info.get("final_obs", seen)[ended]
            )
            rewards.append(reward)
        return rewards

    overrides = {"env_settings.num_envs": copies}
    with closing(api.gym_env(scene, autoreset_mode="SameStep", overrides=overrides)) as env:
        np.testing.assert_equal(play(), play())


def test_gymnasiums_wrapper_counts_the_scenes_own_rewards():
    with closing(RecordEpisodeStatistics(api.gym_env("balance"))) as env:
        env.reset(seed=0)
        while "episode" not in (info := env.step(np.ones((12, 2), np.float32))[4]):
            pass
        total, length = (info["episode"][key][info["_episode"]] for key in "rl")
        np.testing.assert_allclose(total, 0.1 * (length - 1) - 1, atol=1e-5)


@pytest.mark.parametrize("scene", ["tennis", "dungeon"])
def test_a_parallel_env_passes_pettingzoos_checks(scene):
    parallel_api_test(api.pettingzoo_env(scene), num_cycles=300)
    parallel_seed_test(lambda: api.pettingzoo_env(scene))


class Masked(Scene):
    """Pays 1 for taking only allowed choices, which are the last of each branch."""

    behaviors: ClassVar = {
        "Branches": BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (2, 3))),
        "Hybrid": BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2, 3))),
    }
    default_agents, time_limit = 2, 5

    def agents_of(self, behavior):
        return self.agents[[behavior == "Branches", behavior == "Hybrid"]]

    def begin(self, agents, parameters):
        pass

    def advance(self, actions):
        paid = [float(actions[name].discrete.tolist() == [[1, 2]]) for name in self.behaviors]
        return Outcome(np.array(paid), np.zeros(2, bool))

    def observe(self, behavior):
        return [np.zeros((2, 1), np.float32)]

    def allowed(self, behavior):
        return np.array([[0, 1, 0, 0, 1]] * 2, bool)

    script = None


def test_masks_of_branches_and_hybrid_actions_have_the_shape_of_their_space(tmp_path):
    build = write_player(tmp_path / "Masked", "tests.envs.test_wrappers:Masked")
    with closing(api.pettingzoo_env(build, overrides=port())) as env:
        parallel_api_test(env, num_cycles=10)
        _, infos = env.reset()
        while env.agents:
            chosen = {n: env.action_space(n).sample(infos[n]["action_mask"]) for n in env.agents}
            _, rewards, _, _, infos = env.step(chosen)
            assert list(rewards.values()) == [1, 1]


def test_bad_actions_and_a_closed_game_are_refused(tmp_path):
    env = api.gym_env(write_player(tmp_path / "Ball", "balance"), overrides=port())
    with closing(env):
        for bad in np.nan, np.inf:
            with pytest.raises(ValueError, match="is not in Box"):
                env.step(np.full((12, 2), bad))
        assert np.isfinite(env.step(np.zeros((12, 2)))[0]).all()
    for call in env.reset, lambda: env.step(np.zeros((12, 2))):
        with pytest.raises(GameError, match="The game is closed"):
            call()
    with closing(api.gym_env("hallway")) as env:
        for bad in np.nan, 0.5, -1:
            with pytest.raises(ValueError, match="is not in Discrete"):
                env.step(np.full(env.num_envs, bad))


@pytest.mark.parametrize("agents", [1, 3])
def test_the_default_mode_suits_the_observation_wrappers_and_loses_no_reward(tmp_path, agents):
    build = write_player(tmp_path / "Ball", "balance", "--agents", str(agents))
    game = api.gym_env(build, overrides=port())
    idle, counted = int(agents > 1), []
    with closing(RecordEpisodeStatistics(NormalizeObservation(FlattenObservation(game)))) as env:
        env.reset()
        before = np.zeros(agents, bool)
        for _ in range(150):
            _, rewards, terminated, _, info = env.step(np.ones((agents, 2), np.float32))
            assert not rewards[before].any() and not terminated[before].any()
            counted += [
                info["episode"]["r"][i] - 0.1 * (info["episode"]["l"][i] - 1) + 1
                for i in np.flatnonzero(terminated)
            ]
            before = terminated
    assert set(np.round(counted, 4)) == {0, 0.1 * idle} and len(counted) > agents


def test_next_step_mode_gives_the_last_observation_and_then_a_first_one():
    game = Scripted(([1, 2], []), ([3, 2], [1]), ([3, 2], []), ([3, 2], []))
    env = UnityVectorEnv(SynchronizedGame(lambda _: game, 1, restarts=True), "NextStep")
    steps = [[each.tolist() for each in env.step(np.ones((2, 1)))[:3]] for _ in range(3)]
    assert steps == [
        [[[-1], [2]], [11, 2], [True, False]],
        [[[3], [2]], [0, 2], [False, False]],
        [[[3], [2]], [6, 2], [False, False]],
    ]
    assert game.answers == [[1, 1], [0, 1], [1, 1]]


def test_an_agent_that_dies_before_the_others_is_named_as_the_cause(tmp_path):
    build = write_player(tmp_path / "Dungeon", "dungeon")
    with closing(api.gym_env(build, overrides=port())) as env:
        env.action_space.seed(0)
        with pytest.raises(GameError, match=r"not begun another.*Use pettingzoo_env"):
            for _ in range(1000):
                env.step(env.action_space.sample())


class Scripted(LockstepEnvironment):
    """Sends the given messages, each of ids that decide and ids that end."""

    def __init__(self, *messages):
        super().__init__("scripted")
        self.messages, self.answers = iter(messages), []

    def _restart(self):
        deciding, ending = (np.float32(ids) for ids in next(self.messages))
        masks, spec = np.ones((len(deciding), 0), bool), BehaviorSpec(SENSOR, ActionSpec(1))
        decisions = Decisions(
            [*map(int, deciding)], [deciding[:, None]], deciding, 0 * deciding, masks
        )
        ends = Endings([*map(int, ending)], [-ending[:, None]], 10 * ending, ending, ending < 0)
        return PlayerStep(0, [BehaviorStep(BehaviorId("A"), spec, decisions, ends)])

    def _advance(self, actions):
        self.answers.append(np.ravel(actions[BehaviorId("A")].continuous).tolist())
        return self._restart()


SENSOR = (ObservationSpec((1,)),)


def test_an_ending_between_decisions_and_a_new_id_keep_their_slot():
    game = Scripted(([1, 2], []), ([], [1]), ([2, 3], []), ([2, 3], []))
    env = UnityVectorEnv(SynchronizedGame(lambda _: game, 1, restarts=True), "SameStep")
    seen, rewards, terminated, _, info = env.step(np.float32([[0.5], [1]]))
    assert (seen.tolist(), rewards.tolist()) == ([[3], [2]], [11, 2])
    assert (terminated.tolist(), info["final_obs"][0]) == ([True, False], [-1])
    env.step(np.float32([[0.25], [-1]]))
    assert game.answers == [[0.5, 1], [], [-1, 0.25]]


@pytest.mark.parametrize(
    ("later", "hint"), [([1], "Only 1 of 2"), ([1, 2, 3], "has joined"), ([3], "at another time")]
)
def test_agents_that_do_not_keep_in_step_are_refused(later, hint):
    game = Scripted(([1, 2], []), (later, []))
    env = UnityVectorEnv(SynchronizedGame(lambda _: game, 1, restarts=True), "SameStep")
    with pytest.raises(GameError, match=hint):
        env.step(np.zeros((2, 1)))


@pytest.mark.parametrize(
    ("game", "options", "hint"),
    [
        ("wall-jump", {}, "Choose one with behavior="),
        ("balance", {"single": True}, "has 12 agents"),
        ("balance", {"behavior": "Ball"}, r"begins with \['Balance'\]"),
        ("gym:CartPole-v1", {}, "not a Unity game"),
    ],
)
def test_what_gymnasium_cannot_express_is_refused(game, options, hint):
    with pytest.raises(BrainyardError, match=hint):
        api.gym_env(game, overrides={"env_settings.seed": 1}, **options)


def test_neither_wrapper_imports_tensorflow():
    code = (
        "import sys; from trainers import api; api.gym_env('balance').reset(); "
        "api.pettingzoo_env('tennis').reset(); assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
