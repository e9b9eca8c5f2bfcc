"""PPO's `auto` on games like Unity's: many agents, long episodes, rare rewards and hidden state."""

from typing import ClassVar

import numpy as np
import pytest

from tests.support.quizzes import auto_settings
from trainers import api
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scene import Outcome, Scene
from trainers.events import Played, Updated
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class Field(Scene):
    """Walk about a field, and win by luck once in 2,000 steps. No action is better than another.

    The inputs vary with the position, as rays do, so a critic finds much in them that is not there.
    """

    behaviors: ClassVar = {"Walk": BehaviorSpec((ObservationSpec((40,)),), ActionSpec(0, (4,)))}
    default_agents, time_limit, side = 32, 1000, 30

    def __init__(self, count, random):
        super().__init__(count, random)
        self.places, self.waves = np.zeros((count, 2)), random.normal(0, 0.2, (2, 40))

    def begin(self, agents, parameters):
        self.places[agents] = self.random.integers(self.side, size=(len(agents), 2))

    def advance(self, actions):
        self.places = np.clip(self.places + MOVES[actions["Walk"].discrete[:, 0]], 0, self.side)
        won = self.wins()
        return Outcome(5.0 * won - 0.001, won)

    def wins(self):
        return self.random.random(len(self.places)) < 1 / 2000

    def observe(self, behavior):
        return [np.float32(np.sin(self.places @ self.waves))]

    def script(self):
        """It has none."""


class FarEdge(Field):
    """Reach the far edge, five deviations of a random walk away."""

    time_limit, side = 100, 35

    def begin(self, agents, parameters):
        self.places[agents] = 0

    def wins(self):
        return self.places[:, 0] == self.side


class Hunger(Scene):
    """Earn 1 for each step alive, and see whether food is at hand, but not how hungry you are.

    One choice of the eight eats, which is always best. To a critic it looks like losing the food.
    """

    behaviors: ClassVar = {"Eat": BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (8,)))}
    default_agents, time_limit = 8, 400
    took_food: ClassVar = []  # at each chance

    def __init__(self, count, random):
        super().__init__(count, random)
        self.energy, self.food = np.zeros(count), np.zeros(count, bool)

    def begin(self, agents, parameters):
        self.energy[agents], self.food[agents] = 100, False

    def advance(self, actions):
        eats = self.food & (actions["Eat"].discrete[:, 0] == 1)
        self.took_food.extend(eats[self.food])
        self.energy += 20 * eats - 1
        chance = self.random.random(len(eats))
        self.food = np.where(self.food, ~eats & (chance > 0.05), chance < 0.05)
        return Outcome(np.ones(len(eats)), self.energy <= 0)

    def observe(self, behavior):
        return [np.float32(self.food[:, None])]

    def script(self):
        """It has none."""


def train(folder, scene, steps):
    events, game = [], SceneEnvironment(f"{__name__}:{scene.__name__}", 1)
    api.train(
        auto_settings(folder, max_steps=steps), env=game, callbacks=[lambda e, _: events.append(e)]
    )
    episodes = [each for event in events if isinstance(event, Played) for each in event.episodes]
    return [event for event in events if isinstance(event, Updated)], episodes


def test_the_policy_does_not_follow_the_critics_noise_until_it_has_no_entropy_left(tmp_path):
    updates, _ = train(tmp_path, Field, 120_000)
    late = [each.scalars["Policy/Entropy"] for each in updates if 70_000 < each.step < 96_000]
    assert np.mean(late) > 0.6 * np.log(4)


@pytest.mark.parametrize("explores", [True, False])
def test_a_reward_that_random_play_never_meets_is_found(tmp_path, monkeypatch, explores):
    if not explores:
        monkeypatch.setattr("trainers.algorithms.ppo.rules.RANDOM_STEPS", np.inf)
    _, episodes = train(tmp_path, FarEdge, 60_000)
    wins = np.mean([each.reward > 0 for each in episodes[-100:]])
    assert wins > 0.9 if explores else wins < 0.1


@pytest.mark.parametrize("judges_critic", [True, False])
def test_an_agent_that_cannot_see_its_hunger_learns_to_eat(tmp_path, monkeypatch, judges_critic):
    if not judges_critic:
        monkeypatch.setattr("trainers.algorithms.ppo.rules.FIT_STEPS", np.inf)
    monkeypatch.setattr(Hunger, "took_food", took := [])
    train(tmp_path, Hunger, 60_000)
    assert (np.mean(took[len(took) // 2 :]) > 0.42) == judges_critic
