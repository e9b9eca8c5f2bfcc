"""L-BFGS (Nocedal, 1980), with a backtracking line search. P counts parameters."""

from collections.abc import Callable, Sequence

import numpy as np

from trainers.specs import Array

BACKTRACKS, SUFFICIENT_DECREASE = 8, 1e-4

Loss = Callable[[Array], tuple[float, Array]]
"""Maps parameters [P] to a loss and its gradient [P]."""


def minimize(loss: Loss, start: Array, iterations: int, max_step: float) -> Array:
    """Return parameters no worse than `start`, by steps no longer than `max_step`."""
    point, (value, gradient) = start, loss(start)
    history: list[tuple[Array, Array]] = []
    for _ in range(iterations):
        step = -inverse_hessian_product(history, gradient)
        if not (length := float(np.linalg.norm(step))) > 0:
            break
        if length > max_step or not history:
            step *= max_step / length
        for _ in range(BACKTRACKS):
            new_value, new_gradient = loss(point + step)
            if new_value <= value + SUFFICIENT_DECREASE * (gradient @ step):
                break
            step /= 2
        else:
            break
        if step @ (change := new_gradient - gradient) > 0:
            history.append((step, change))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def inverse_hessian_product(history: Sequence[tuple[Array, Array]], vector: Array) -> Array:
    """Estimate it from earlier steps and their changes of gradient: the two-loop recursion."""
    result, shares = vector.copy(), []
    for step, change in reversed(history):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    for step, change in history[-1:]:
        result *= step @ change / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += step * (share - change @ result / (step @ change))
    return result
