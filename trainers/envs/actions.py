"""Valid actions for agents that have no policy: idle ones, and random ones."""

import numpy as np

from trainers.envs.base import (
    Actions,
    BehaviorId,
    PlayerStep,
)
from trainers.specs import ActionSpec, BoolArray


def idle_actions(step: PlayerStep) -> dict[BehaviorId, Actions]:
    """Answer with zeros, and with the first allowed choice of each branch."""
    actions = {}
    for behavior, spec, decisions, _ in step.behaviors:
        if decisions:
            agents, branches = len(decisions.ids), spec.actions.branches
            discrete = np.zeros((agents, len(branches)), np.int32)
            for index, end in enumerate(np.cumsum(branches, dtype=int)):
                discrete[:, index] = decisions.masks[:, end - branches[index] : end].argmax(1)
            continuous = np.zeros((agents, spec.actions.continuous), np.float32)
            actions[behavior] = Actions(continuous, discrete)
    return actions


def random_actions(spec: ActionSpec, masks: BoolArray, random: np.random.Generator) -> Actions:
    """Draw evenly from -1 to 1, and from each branch's allowed actions."""
    noise = np.where(masks, random.random(masks.shape), -1)
    branches = np.split(noise, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
    choices = np.array([branch.argmax(axis=1) for branch in branches], np.int32)
    continuous = random.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32)
    return Actions(continuous, choices.reshape(len(branches), len(masks)).T)
