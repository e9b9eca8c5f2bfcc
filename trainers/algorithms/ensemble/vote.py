"""The models' vote on whether a policy has improved."""

from collections.abc import Callable

import numpy as np

from trainers.specs import Array


class Vote:
    """Holds the scores [K] of the best policy so far, and the patience that is left."""

    def __init__(self, score: Callable[[], Array], share: float, patience: int) -> None:
        self._score, self._share, self._patience = score, share, patience
        self._best = score() if share else None
        self._lost = 0

    @property
    def is_open(self) -> bool:
        """Tell whether fewer than `patience` votes in a row have been lost."""
        return self._lost < self._patience

    def passes(self) -> bool:
        """Score the policy as it is now. It is the new best if `share` of the models prefer it.

        With a share of 0 every policy passes, and none is scored.
        """
        if self._best is None:
            return True
        scores = self._score()
        if np.mean(scores > self._best) < self._share:
            self._lost += 1
            return False
        self._best, self._lost = scores, 0
        return True
