"""What counts as a good score in a scene, measured from random and scripted play."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainers.envs.base import Environment, PlayerLost, random_actions, rewards_by_agent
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
        """The score that is 90% of the way from random to scripted play."""
        return self.random + 0.9 * (self.scripted - self.random)


def measure_scores(name: str, episodes: int = 1000, seed: int = 0) -> dict[str, Scores]:
    """Play a scene both ways with its default parameters, which are those of its last lesson.

    If there is another team, the script plays it.
    """
    scene = load_scene(name)
    agents = episodes * len(scene.teams)
    random, scripted = (
        mean_rewards(SceneEnvironment(name, seed, agents=agents), script, 1, scene.script())
        for script in (random_script(scene.behaviors, seed), scene.script())
    )
    return {behavior: Scores(random[behavior], scripted[behavior]) for behavior in random}


def random_script(behaviors: Mapping[str, BehaviorSpec], seed: int) -> Script:
    """Make a policy that takes `random_actions`."""
    random = np.random.default_rng([seed, 1])  # not the stream of a scene with the same seed

    return lambda name, decisions: random_actions(behaviors[name].actions, decisions.masks, random)


def mean_rewards(
    env: Environment, script: Script, episodes_each: int, opponent: Script | None = None
) -> dict[str, float]:
    """Play one player, and average its agents' own and group rewards by behavior.

    Each group or lone agent counts for the same number of episodes, so short ones are not
    over-counted. An `opponent` plays every team but 0, and is not scored.
    """
    # A unit plays an episode together: a group, under minus its id, or an agent that has none.
    units: dict[int, int] = {}  # by agent
    running: defaultdict[int, dict[int, float]] = defaultdict(dict)  # by unit, then by agent
    played: Counter[int] = Counter()
    totals: defaultdict[str, list[float]] = defaultdict(list)
    while not running or any(played[unit] < episodes_each for unit in running):
        for step in env.poll(timeout=1):
            if isinstance(step, PlayerLost):
                raise GameError(f"The player was lost while it was being scored: {step.cause}")
            scored = [part for part in step.behaviors if not (opponent and part.behavior.team)]
            for behavior, _, _, endings in scored:
                for agent, reward in rewards_by_agent(endings) if endings else ():
                    unit = units.pop(agent)
                    total = running[unit].pop(agent) + reward
                    if played[unit] < episodes_each:
                        totals[behavior.name].append(total)
                    played[unit] += not running[unit]
            for decisions in filter(None, (part.decisions for part in scored)):
                for row, (agent, reward) in enumerate(rewards_by_agent(decisions)):
                    group = 0 if decisions.groups is None else int(decisions.groups[row])
                    unit = units[agent] = -group or agent
                    running[unit][agent] = running[unit].get(agent, 0) + reward
            actions = {}
            for part in step.behaviors:
                if part.decisions:
                    play = opponent if opponent and part.behavior.team else script
                    actions[part.behavior] = play(part.behavior.name, part.decisions)
            env.act(step.player, actions)
    return {name: fmean(rewards) for name, rewards in sorted(totals.items())}
