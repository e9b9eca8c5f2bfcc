"""Valid actions for agents that have no policy, while a game is only being looked at."""

import numpy as np

from trainers.envs.base import Actions, BehaviorId, PlayerStep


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
