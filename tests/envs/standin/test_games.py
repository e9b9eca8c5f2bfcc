"""Gymnasium tasks over the wire, against the same tasks played directly."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tests.support.bare_trainer import entries, floats
from tests.support.driving import next_step
from tests.support.wire import free_port
from trainers.envs.base import Actions
from trainers.envs.lockstep import first_seeds
from trainers.envs.standin.executable import write_player
from trainers.envs.unity.environment import UnityPlayers
from trainers.errors import GameError
from trainers.settings.run import EngineSettings, EnvSettings


@pytest.mark.parametrize(
    ("name", "sent", "played", "interrupted"),
    [
        ("CartPole-v1", ([], [1]), 1, False),
        ("Pendulum-v1", ([0.25], []), np.float32([0.5]), True),  # its torque runs from -2 to 2
    ],
)
def test_a_launcher_serves_the_task_and_logs_its_rewards(tmp_path, name, sent, played, interrupted):
    port, agents = free_port(), 2
    player = write_player(tmp_path / "Task", f"gym:{name}", "--agents=2", f"--trace={tmp_path}")
    actions = Actions(np.float32([sent[0]] * agents), np.int32([sent[1]] * agents))
    tasks = [gymnasium.make(name) for _ in range(agents)]
    seeds = first_seeds(3, agents)
    observations = [task.reset(seed=seed)[0] for task, seed in zip(tasks, seeds, strict=True)]
    returns, episodes = [0.0] * agents, []

    settings = EnvSettings(env_path=str(player), base_port=port, seed=3)
    with closing(UnityPlayers(settings, EngineSettings(), log_dir=tmp_path)) as game:
        [step] = next_step(game).behaviors
        assert step.behavior == (name, 0)
        for _ in range(200):
            np.testing.assert_array_equal(step.decisions.observations[0], observations)
            game.act(0, {step.behavior: actions})
            [step] = next_step(game).behaviors
            ended = {}
            for agent, task in enumerate(tasks):
                observations[agent], reward, terminated, truncated, _ = task.step(played)
                returns[agent] += reward
                if terminated or truncated:
                    ended[agent] = observations[agent].tolist()
                    episodes.append([name, pytest.approx(returns[agent])])
                    observations[agent], returns[agent] = task.reset()[0], 0.0
            assert list(step.endings.ids if step.endings else []) == list(ended)
            if ended:
                assert step.endings.observations[0].tolist() == list(ended.values())
                assert step.endings.interrupted.tolist() == [interrupted] * len(ended)
        game.act(0, {step.behavior: actions})
        next_step(game)  # shows that the last answer has been logged

    _, *lines = map(json.loads, (tmp_path / f"{port}.jsonl").read_text().splitlines())
    assert [line["decisions"] for line in lines] == [{name: agents}] * 201
    assert len(episodes) >= agents
    assert [episode for line in lines for episode in line["episodes"]] == episodes


def test_agents_have_distinct_ids_and_episodes_across_decision_periods(trainer):
    output, first = trainer.start("gym:CartPole-v1", "--odd-timing", "--agents", "6"), {}
    for _ in range(5):
        for entry in entries(output, "CartPole-v1?team=0"):
            first.setdefault(entry.id, tuple(floats(entry)))
        output = trainer.step()
    assert sorted(first) == list(range(6))
    assert len(set(first.values())) == 6


class Camera(gymnasium.Env):
    action_space = Discrete(2)

    def __init__(self, shape, high, dtype):
        self.observation_space = Box(0, high, shape, dtype)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.high, {}


@pytest.mark.parametrize(
    ("name", "space"), [("Gray", ((20, 20), 255, np.uint8)), ("Float", ((20, 20, 3), 1, "f4"))]
)
def test_images_that_are_not_rgb_bytes_go_as_floats_up_to_1(trainer, monkeypatch, name, space):
    spec = gymnasium.envs.registration.EnvSpec(name, lambda: Camera(*space))
    monkeypatch.setitem(gymnasium.registry, name, spec)
    [entry] = entries(trainer.start(f"gym:{name}"), f"{name}?team=0")
    assert floats(entry) == [1] * np.prod(space[0])


def test_an_unknown_task_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(GameError, match=r"Cannot start gym:CartPool-v1: .*CartPole"):
        write_player(tmp_path / "Task", "gym:CartPool-v1")
    assert not list(tmp_path.iterdir())
