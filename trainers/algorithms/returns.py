"""Returns and advantages, for many trajectories laid end to end."""

import numpy as np

from trainers.specs import Array, BoolArray


def discounted_sums(values: Array, discount: float, last: BoolArray) -> Array:
    """Map values [T] to each step's discounted sum up to the next step marked `last`.

    Each pass doubles how far a sum reaches, so a horizon of H takes log2(H) array operations.
    """
    sums, carry = values.astype(np.float64), np.where(last, 0.0, discount)
    reach = 1
    while reach < len(sums) and carry.any():
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return sums


def generalized_advantages(
    rewards: Array, values: Array, next_values: Array, last: BoolArray, gamma: float, lambd: float
) -> Array:
    """Return advantages [T] by generalized advantage estimation (GAE: Schulman et al., 2016).

    `next_values` [T] is the value after each step: 0 after a terminal step, and the critic's
    estimate after a time limit or a cut. `last` [T] marks each trajectory's final step.
    """
    return discounted_sums(rewards + gamma * next_values - values, gamma * lambd, last)


def explained_variance(values: Array, returns: Array) -> float:
    """Return the share of the returns' variance that the values account for; 1 is all of it."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance else 0.0
