import subprocess
import sys

import numpy as np
import pytest

from tests.support.environment_contract import EnvironmentContract, contents, play_randomly
from trainers.envs.scenes.catalog import SCENES, load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.errors import SettingsError
from trainers.settings.parameters import Constant


class TestContract(EnvironmentContract):
    steps = 220

    @pytest.fixture(params=SCENES)
    def make_env(self, request):
        return lambda: SceneEnvironment(request.param, seed=0, copies=2)


@pytest.mark.parametrize("name", SCENES)
def test_the_seed_decides_the_game(name):
    first, same, other = (
        [contents(step) for step in play_randomly(SceneEnvironment(name, seed), 70)]
        for seed in (3, 3, 4)
    )
    assert first == same
    assert first != other or name == "maze"  # which leaves nothing to chance


def test_each_copy_has_the_next_seed():
    copies = SceneEnvironment("balance", seed=5, copies=2).poll(0)
    [alone] = SceneEnvironment("balance", seed=6).poll(0)
    assert [step.player for step in copies] == [0, 1]
    assert contents(copies[0]) != contents(copies[1]) == contents(alone)


def test_the_agent_count_can_be_chosen():
    [step] = SceneEnvironment("balance", seed=0, agents=256).poll(0)
    assert step.behaviors[0].decisions.ids == list(range(256))


def test_parameters_reach_first_episodes_and_outlast_a_reset():
    def walls():
        parts = [part for step in env.poll(0) for part in step.behaviors]
        return {(p.behavior.name, 5 * w) for p in parts for w in p.decisions.observations[0][:, 4]}

    env = SceneEnvironment("wall-jump", seed=0, copies=2)
    env.set_parameters({"small_wall_height": Constant(value=1.25)})
    env.set_parameters({"big_wall_height": Constant(value=2.5)})
    assert walls() == {("SmallWallJump", 1.25), ("BigWallJump", 2.5)}
    env.reset()
    assert walls() == {("SmallWallJump", 1.25), ("BigWallJump", 2.5)}


def test_an_ending_has_the_last_reward_and_view_and_shares_a_message_with_the_new_start():
    steps = play_randomly(SceneEnvironment("balance", seed=0, agents=1), 100)
    _, _, decisions, endings = next(s.behaviors[0] for s in steps if s.behaviors[0].endings)
    assert endings.ids == decisions.ids == [0]
    assert (endings.rewards[0], decisions.rewards[0]) == (-1, 0)
    assert not endings.interrupted[0]
    assert np.abs(endings.observations[0][0, 2:4]).max() > 3
    assert np.abs(decisions.observations[0][0, 2:4]).max() <= 1.5


def test_a_time_limit_is_an_interruption():
    steps = play_randomly(SceneEnvironment("reacher", seed=0), 201)
    endings = {i: s.behaviors[0].endings for i, s in enumerate(steps) if s.behaviors[0].endings}
    assert list(endings) == [100, 200]
    assert all(ending.interrupted.all() for ending in endings.values())


def test_an_agent_ends_under_one_behavior_and_starts_under_the_other():
    steps = play_randomly(SceneEnvironment("wall-jump", seed=0), 61)
    small, big = steps[60].behaviors
    assert set(small.endings.ids) & set(big.decisions.ids)
    assert set(big.endings.ids) & set(small.decisions.ids)
    assert sorted(small.decisions.ids + big.decisions.ids) == list(range(24))


def test_each_team_is_a_behavior_of_its_own_and_arenas_are_whole():
    [step] = SceneEnvironment("tennis", seed=0, agents=3).poll(0)
    teams = {part.behavior: part.decisions.ids for part in step.behaviors}
    assert teams == {("Tennis", 0): [0, 2], ("Tennis", 1): [1, 3]}


def test_an_agent_that_leaves_misses_the_groups_reward_and_returns_under_a_new_id():
    env, script = SceneEnvironment("dungeon", seed=0, agents=3), load_scene("dungeon").script()
    ended = []
    while len(ended) < 2:
        [(behavior, _, decisions, endings)] = env.poll(0)[0].behaviors
        ended += [(endings, decisions)] if endings else []
        env.act(0, {behavior: script(behavior.name, decisions)})
    (dead, survivors), (escaped, group) = ended
    assert (dead.group_rewards.tolist(), dead.interrupted.tolist()) == ([0], [False])
    assert escaped.ids == survivors.ids == sorted({0, 1, 2} - {*dead.ids})
    assert escaped.group_rewards.tolist() == [1, 1]
    assert (sorted(group.ids), group.groups.tolist()) == ([*escaped.ids, 3], [1, 1, 1])


def test_a_misspelled_parameter_draws_one_warning(caplog):
    env = SceneEnvironment("balance", seed=0)
    for _ in range(2):
        env.set_parameters({"gravty": Constant(value=1), "gravity": Constant(value=1)})
    assert caplog.messages == ["The scene balance has no parameter 'gravty'. It reads: gravity."]


def test_an_unknown_scene_is_refused_with_the_known_ones():
    with pytest.raises(SettingsError, match=r"'ballance'.*balance, dungeon"):
        SceneEnvironment("ballance", seed=0)


def test_the_catalog_imports_no_scene():
    code = "import sys, trainers.envs.scenes.catalog; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
