"""When a behavior anneals and ends, which follows from its `max_steps`."""

import math
from typing import Literal, NamedTuple

from trainers.settings.behavior import BehaviorSettings

ANNEALED_SHARE = 0.2  # of a behavior's steps, at their end


class Span(NamedTuple):
    """The steps at which a behavior begins to anneal, and ends.

    Under `max_steps: auto` both are infinite until it has stopped improving.
    """

    anneal_from: float = math.inf
    end: float = math.inf

    @classmethod
    def of(cls, settings: BehaviorSettings) -> "Span":
        """Return the span that the settings give."""
        end = settings.max_steps
        return cls() if end == "auto" else cls((1 - ANNEALED_SHARE) * end, end)

    def is_done(self, step: int) -> bool:
        """Return whether a behavior at this step has no training left."""
        return step >= self.end

    def phase(self, step: int) -> Literal["learning", "annealing", "done"]:
        """Name the phase at this step."""
        if self.is_done(step):
            return "done"
        return "learning" if step < self.anneal_from else "annealing"

    def remaining(self, step: int) -> float:
        """Return 1 while learning, and then the share of the annealing that is left."""
        if self.phase(step) == "annealing":
            return (self.end - step) / (self.end - self.anneal_from)
        return float(not self.is_done(step))
