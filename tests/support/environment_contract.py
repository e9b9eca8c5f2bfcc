"""What every `Environment` promises. Subclass `EnvironmentContract` and override `make_env`."""

import time
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from trainers.envs.base import PlayerStep
from trainers.envs.scenes.scores import random_script
from trainers.settings.parameters import Constant


def next_steps(env):
    deadline = time.monotonic() + 60
    while not (steps := env.poll(timeout=0.5)):
        assert time.monotonic() < deadline, "no player became ready"
    assert all(isinstance(step, PlayerStep) for step in steps), steps
    return steps


def answer(env, step, seed=0):
    script = random_script({part.behavior.name: part.spec for part in step.behaviors}, seed)
    asking = [part for part in step.behaviors if part.decisions]
    env.act(step.player, {p.behavior: script(p.behavior.name, p.decisions) for p in asking})


def play_randomly(env, count):
    """Answer at least `count` steps with random actions, and return them."""
    played = []
    while len(played) < count:
        for step in next_steps(env):
            answer(env, step, seed=len(played))
            played.append(step)
    return played


def check_agents(agents, spec):
    count = len(agents.ids)
    assert len(set(agents.ids)) == count > 0
    assert len(agents.observations) == len(spec.observations)
    for values, sensor in zip(agents.observations, spec.observations, strict=True):
        assert (values.shape, values.dtype) == ((count, *sensor.shape), sensor.dtype)
        assert np.isfinite(values).all()
    for rewards in agents.rewards, agents.group_rewards:
        assert (rewards.shape, rewards.dtype) == ((count,), np.float32)


def contents(step):
    """Return the bytes of every array in a step."""
    return [
        np.asarray(array).tobytes()
        for part in step.behaviors
        for agents in (part.decisions, part.endings)
        if agents
        for array in (agents.ids, *agents.observations, *agents[2:])
        if array is not None
    ]


class EnvironmentContract:
    """A subclass adds the fixture `make_env`: a function that opens a new, equally seeded game.

    The game has to end some episodes within `steps` steps of random play.
    """

    steps = 120

    @pytest.fixture
    def env(self, make_env):
        with closing(make_env()) as env:
            yield env

    def test_records_fit_a_spec_that_never_changes(self, env):
        specs = {}
        for step in play_randomly(env, self.steps):
            assert len({part.behavior for part in step.behaviors}) == len(step.behaviors)
            for behavior, spec, decisions, endings in step.behaviors:
                assert specs.setdefault(behavior.name, spec) == spec
                if decisions:
                    check_agents(decisions, spec)
                    assert decisions.masks.shape == (len(decisions.ids), sum(spec.actions.branches))
                    assert decisions.masks.dtype == bool
                if endings:
                    check_agents(endings, spec)
                    assert endings.interrupted.shape == (len(endings.ids),)
                    assert endings.interrupted.dtype == bool
        assert specs

    def test_an_episode_ends_at_most_once_and_under_its_own_behavior(self, env):
        playing, ended = {}, Counter()
        for step in play_randomly(env, self.steps):
            for part in step.behaviors:
                for agent in part.endings.ids if part.endings else ():
                    assert playing.get((step.player, agent), part.behavior) == part.behavior
                    playing[step.player, agent] = None
                    ended[part.behavior] += 1
            for part in step.behaviors:
                for agent in part.decisions.ids if part.decisions else ():
                    assert playing.get((step.player, agent)) in (None, part.behavior)
                    playing[step.player, agent] = part.behavior
        assert ended

    def test_a_player_waits_for_its_answer(self, env):
        held, *others = next_steps(env)
        for _ in range(3):
            for step in others:
                answer(env, step)
            others = env.poll(timeout=0.02)
            assert held.player not in [step.player for step in others]
        answer(env, held)
        while held.player not in [step.player for step in next_steps(env)]:
            pass

    def test_later_steps_leave_earlier_arrays_alone(self, env):
        steps = next_steps(env)
        before = [contents(step) for step in steps]
        for step in steps:
            answer(env, step)
        play_randomly(env, 20)
        assert [contents(step) for step in steps] == before

    @pytest.mark.parametrize("answered", [True, False])
    def test_play_goes_on_after_a_reset_that_reports_no_endings(self, env, answered):
        play_randomly(env, 7)
        if not answered:
            next_steps(env)
        env.reset()
        firsts = {step.player: step for step in reversed(play_randomly(env, 10))}
        for step in firsts.values():
            assert any(part.decisions for part in step.behaviors)
            assert not any(part.endings for part in step.behaviors)

    def test_a_parameter_that_the_game_does_not_read_changes_nothing(self, env, make_env):
        def first_step(opened):
            while True:
                for step in next_steps(opened):
                    if step.player == 0:
                        return contents(step)

        expected = first_step(env)
        with closing(make_env()) as other:
            other.set_parameters({"unread": Constant(value=1)})
            assert first_step(other) == expected

    def test_closing_twice_is_harmless(self, env):
        assert next_steps(env)
        env.close()
        env.close()
