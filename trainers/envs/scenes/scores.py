"""What counts as a good score in a scene, measured from random and scripted play."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainers.envs.base import Actions, Decisions, Environment, PlayerLost
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scene import Script
from trainers.errors import GameError
from trainers.specs import BehaviorSpec


class Scores(NamedTuple):
    """The mean episode reward of two ways to play a behavior."""

    random: float
    scripted: float

    @property
    def good(self) -> float:
        """Give the score that is 90% of the way from random to scripted play."""
        return self.random + 0.9 * (self.scripted - self.random)


def measure_scores(name: str, episodes: int = 1000, seed: int = 0) -> dict[str, Scores]:
    """Play a scene both ways with its default parameters, which are those of its last lesson."""
    scene = load_scene(name)
    random, scripted = (
        mean_rewards(SceneEnvironment(name, seed, agents=episodes), script, episodes_each=1)
        for script in (random_script(scene.behaviors, seed), scene.script())
    )
    return {behavior: Scores(random[behavior], scripted[behavior]) for behavior in random}


def random_script(behaviors: Mapping[str, BehaviorSpec], seed: int) -> Script:
    """Make a policy that draws evenly from -1 to 1, and from each branch's allowed actions."""
    random = np.random.default_rng([seed, 1])  # not the stream of a scene with the same seed

    def play(behavior: str, decisions: Decisions) -> Actions:
        spec, count = behaviors[behavior].actions, len(decisions.ids)
        lots = np.where(decisions.masks, random.random(decisions.masks.shape), -1)
        branches = np.split(lots, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
        choices = np.array([branch.argmax(axis=1) for branch in branches], np.int32)
        continuous = random.uniform(-1, 1, (count, spec.continuous)).astype(np.float32)
        return Actions(continuous, choices.reshape(len(branches), count).T)

    return play


def mean_rewards(env: Environment, script: Script, episodes_each: int) -> dict[str, float]:
    """Play one player, and average each agent's first episodes by behavior.

    Every agent counts for the same number of episodes, so short ones are not over-counted.
    """
    running: defaultdict[int, float] = defaultdict(float)
    played: Counter[int] = Counter()
    totals: defaultdict[str, list[float]] = defaultdict(list)
    while not running or any(played[agent] < episodes_each for agent in running):
        for step in env.poll(timeout=1):
            if isinstance(step, PlayerLost):
                raise GameError(f"The player was lost while it was being scored: {step.cause}")
            for behavior, _, _, endings in step.behaviors:
                for agent, reward in (
                    zip(endings.ids, endings.rewards, strict=True) if endings else ()
                ):
                    if played[agent] < episodes_each:
                        totals[behavior.name].append(running[agent] + float(reward))
                    played[agent] += 1
                    running[agent] = 0
            actions = {}
            for behavior, _, decisions, _ in step.behaviors:
                if decisions:
                    for agent, reward in zip(decisions.ids, decisions.rewards, strict=True):
                        running[agent] += float(reward)
                    actions[behavior] = script(behavior.name, decisions)
            env.act(step.player, actions)
    return {name: fmean(rewards) for name, rewards in sorted(totals.items())}
