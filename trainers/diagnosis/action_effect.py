"""A statistical test of whether actions change anything that the agent sees or earns."""

from collections.abc import Iterator, Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from trainers.rollout.trajectory import Trajectory
from trainers.specs import ActionSpec, Array

LAGS = 1, 4, 16  # steps after which an action's effect is looked for
SIGNIFICANCE = 0.001  # for all the correlations together
MIN_CHOICES = 500  # steps in which a branch had a choice, to say that it has no effect
MAX_RAW_INPUTS = 512  # of one sensor
MAX_CONTEXT = 32  # features, of the observation and of the episode's first one each
FAR = 7  # deviations, and widths of a column's usual range, beyond which a value is an outlier
IMAGE_FREQUENCIES, VECTOR_FREQUENCIES = 4, 8


class ActionOutcomes(NamedTuple):
    """N steps, as the test reads them."""

    states: Array  # [N, F]
    first_states: Array  # [N, F], of each step's episode
    actions: Array  # [N, A], with a mean of about 0 under random play
    outcomes: Array  # [N, O]
    owners: Array  # [A], the action that each column describes: continuous ones, then branches


def with_features(trajectory: Trajectory) -> Trajectory:
    """Replace a trajectory's observations with one small array of features [T + 1, F]."""
    blank = np.zeros((trajectory.steps + 1, 1))
    states = np.concatenate([blank, *map(_features, trajectory.observations)], 1)
    return trajectory._replace(observations=[states], groupmates=None)


def action_outcomes(trajectories: Sequence[Trajectory], actions: ActionSpec) -> ActionOutcomes:
    """Describe trajectories that have been through `with_features`, in the order of their play."""

    def joined(field: str) -> Array:
        return np.concatenate([getattr(each, field) for each in trajectories])

    # Each trajectory has one more row of states than it has steps.
    states = np.concatenate([each.observations[0] for each in trajectories])
    sizes = np.array([each.steps for each in trajectories])
    piece_of, last_rows = np.arange(len(sizes)).repeat(sizes), (sizes + 1).cumsum() - 1
    rows = np.arange(len(piece_of)) + piece_of
    earned, ended = np.zeros((2, len(states)))
    earned[rows + 1] = np.concatenate([t.total_rewards.cumsum(dtype=float) for t in trajectories])
    ended[last_rows] = [each.ending == "terminal" for each in trajectories]
    series = np.column_stack([states, earned, ended])
    changes = [series[np.minimum(rows + lag, last_rows[piece_of])] - series[rows] for lag in LAGS]
    movement = np.abs(changes[0]).sum(1)  # tells doing nothing from doing anything

    continuous, discrete = joined("continuous").clip(-3, 3), joined("discrete")
    columns, masks, start = [continuous, np.abs(continuous)], joined("masks"), 0
    for branch, size in enumerate(actions.branches):
        allowed, start = masks[:, start : start + size], start + size
        chosen = discrete[:, [branch]] == np.arange(size)
        columns.append(chosen - allowed / allowed.sum(1, keepdims=True).clip(min=1))
    episodes = [each.origin.episode for each in trajectories]
    _, first_pieces, episode_of = np.unique(episodes, return_index=True, return_inverse=True)
    first_rows = (last_rows - sizes)[first_pieces[episode_of]][piece_of]
    numbers = np.arange(actions.continuous + len(actions.branches))
    owners = np.r_[
        np.tile(numbers[: actions.continuous], 2),
        numbers[actions.continuous :].repeat(actions.branches),
    ]
    outcomes = np.column_stack([*changes, movement])
    return ActionOutcomes(states[rows], states[first_rows], np.hstack(columns), outcomes, owners)


def actions_have_effect(steps: ActionOutcomes) -> bool:
    """Test whether any action has an effect."""
    return next(_effective(steps), None) is not None


def ineffective(steps: ActionOutcomes) -> list[int]:
    """List the actions that show no effect. Masks may leave a branch too few steps to tell."""
    tested = steps.owners[np.count_nonzero(steps.actions, axis=0) >= MIN_CHOICES]
    return sorted(set(tested.tolist()) - set(_effective(steps)))


def _effective(steps: ActionOutcomes) -> Iterator[int]:
    """Yield each action with which, alone or times a state feature, some outcome is correlated.

    The products find an action that is right or wrong only for what the agent sees, or first saw.
    What the state predicts is removed from both sides first, and the threshold has Bonferroni's
    correction.
    """
    context = np.column_stack(
        [np.ones(len(steps.states)), _compressed(steps.states), _compressed(steps.first_states)]
    )
    fit = np.linalg.pinv(context, rcond=1e-6)
    actions, outcomes = (
        each - context @ (fit @ each)
        for each in map(_standardized, (steps.actions, steps.outcomes))
    )
    owners = steps.owners[_varies(steps.actions)][_varies(actions)]
    actions, outcomes = _standardized(actions), _standardized(outcomes)
    tests = max(context.shape[1] * actions.shape[1] * outcomes.shape[1], 1)
    threshold = -NormalDist().inv_cdf(SIGNIFICANCE / 2 / tests)
    squares = np.square(outcomes)
    for feature in context.T:
        products = actions * feature[:, None]
        # With rare actions or outcomes, either estimate of the variance alone can be far too low.
        variances = np.maximum(np.square(products).T @ squares, np.square(feature) @ squares)
        found = owners[(np.abs(products.T @ outcomes) > threshold * np.sqrt(variances)).any(1)]
        yield from set(found.tolist())
        left = ~np.isin(owners, found)
        if not left.any():
            return
        actions, owners = actions[:, left], owners[left]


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


def _varies(columns: Array) -> Array:
    return np.asarray(np.ptp(columns, axis=0) > 0)


def _standardized(columns: Array) -> Array:
    """Scale each column to a mean of 0 and a variance of 1, and drop the constant ones.

    Outliers are clipped first, or one would flatten the rest of its column.
    """
    varying = columns[:, _varies(columns)]
    for i in np.flatnonzero(np.abs(varying - varying.mean(0)).max(0) > FAR * varying.std(0)):
        low, high = np.quantile(varying[:, i], [0.02, 0.98])
        if reach := FAR * (high - low):
            varying[:, i] = varying[:, i].clip(low - reach, high + reach)
    return np.asarray((varying - varying.mean(0)) / varying.std(0))


def _compressed(states: Array) -> Array:
    """Standardize states, and keep their first principal components if they are many."""
    states = _standardized(states)
    if states.shape[1] <= MAX_CONTEXT:
        return states
    _, directions = np.linalg.eigh(states.T @ states)
    return _standardized(states @ directions[:, -MAX_CONTEXT:])
