"""A statistical test of whether actions change anything that the agent sees or earns."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from trainers.rollout.trajectory import Trajectory
from trainers.specs import ActionSpec, Array

LAGS = 1, 4, 16  # steps after which an action's effect is looked for
SIGNIFICANCE = 0.001  # for all the correlations together
MAX_RAW_INPUTS = 512  # of one sensor
MAX_CONTEXT = 32  # features, of the observation and of the episode's first one each
IMAGE_FREQUENCIES, VECTOR_FREQUENCIES = 4, 8


class ActionOutcomes(NamedTuple):
    """N steps, as the test reads them."""

    states: Array  # [N, F]
    first_states: Array  # [N, F], of each step's episode
    actions: Array  # [N, A], with a mean of about 0 under random play
    outcomes: Array  # [N, O]


def transitions(
    trajectory: Trajectory, actions: ActionSpec, first_state: Array | None
) -> ActionOutcomes:
    """Describe a trajectory. `first_state` is its episode's, unless it begins the episode."""
    steps = trajectory.steps
    states = np.hstack([np.zeros((steps + 1, 1)), *map(_features, trajectory.observations)])
    earned = np.cumsum(np.r_[0, trajectory.total_rewards], dtype=float)
    ended = np.arange(steps + 1) // steps * (trajectory.ending == "terminal")
    series = np.column_stack([states, earned, ended])
    changes = [series[np.minimum(np.arange(steps) + lag, steps)] - series[:-1] for lag in LAGS]
    movement = np.abs(changes[0]).sum(1)  # tells doing nothing from doing anything

    continuous = trajectory.continuous.clip(-3, 3)
    columns, start = [continuous, np.abs(continuous)], 0
    for branch, size in enumerate(actions.branches):
        allowed, start = trajectory.masks[:, start : start + size], start + size
        chosen = trajectory.discrete[:, [branch]] == np.arange(size)
        columns.append(chosen - allowed / allowed.sum(1, keepdims=True).clip(min=1))
    first = np.broadcast_to(states[0] if first_state is None else first_state, states[:-1].shape)
    return ActionOutcomes(
        states[:-1], first, np.hstack(columns), np.column_stack([*changes, movement])
    )


def actions_have_effect(steps: ActionOutcomes) -> bool:
    """Test whether any outcome is correlated with an action, alone or times a state feature.

    The products find an action that is right or wrong only for what the agent sees, or first saw.
    What the state predicts is removed from both sides first, and the threshold has Bonferroni's
    correction.
    """
    context = np.column_stack(
        [np.ones(len(steps.states)), _compressed(steps.states), _compressed(steps.first_states)]
    )
    fit = np.linalg.pinv(context, rcond=1e-6)
    actions, outcomes = (
        _standardized(each - context @ (fit @ each))
        for each in map(_standardized, (steps.actions, steps.outcomes))
    )
    tests = max(context.shape[1] * actions.shape[1] * outcomes.shape[1], 1)
    threshold = -NormalDist().inv_cdf(SIGNIFICANCE / 2 / tests)
    squares = np.square(outcomes)
    for feature in context.T:
        products = actions * feature[:, None]
        # With rare actions or outcomes, either estimate of the variance alone can be far too low.
        variances = np.maximum(np.square(products).T @ squares, np.square(feature) @ squares)
        if (np.abs(products.T @ outcomes) > threshold * np.sqrt(variances)).any():
            return True
    return False


def _features(values: Array) -> Array:
    """Reduce a sensor's readings to [N, F]. Low frequencies show where things are."""
    if not values.size:
        return np.zeros((len(values), 0))
    if values.ndim == 4:
        rows, columns = (_cosines(size, IMAGE_FREQUENCIES) for size in values.shape[1:3])
        frequencies: Array = rows.T @ (values.transpose(0, 3, 1, 2) @ columns)
        return frequencies.reshape(len(values), -1)
    flat = values.reshape(len(values), -1)
    if flat.shape[1] > MAX_RAW_INPUTS:
        return np.asarray(flat @ _cosines(flat.shape[1], MAX_RAW_INPUTS // 4))
    return np.hstack([flat, flat @ _cosines(flat.shape[1], VECTOR_FREQUENCIES)])


@cache
def _cosines(size: int, count: int) -> Array:
    """Return the discrete cosine basis [size, count], or all of it if that is less."""
    angles = np.outer(np.arange(size) + 0.5, np.arange(min(count, size))) * np.pi / size
    return np.asarray(np.cos(angles), np.float32)


def _standardized(columns: Array) -> Array:
    """Scale each column to a mean of 0 and a variance of 1, and drop the constant ones."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    return np.asarray((varying - varying.mean(0)) / varying.std(0))


def _compressed(states: Array) -> Array:
    """Standardize states, and keep their first principal components if they are many."""
    states = _standardized(states)
    if states.shape[1] <= MAX_CONTEXT:
        return states
    _, directions = np.linalg.eigh(states.T @ states)
    return _standardized(states @ directions[:, -MAX_CONTEXT:])
