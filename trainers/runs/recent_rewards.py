"""The moving window of episode rewards behind the console and early stopping."""

import math
from collections import deque
from collections.abc import Iterable
from statistics import fmean

WINDOW = 100  # episodes


def episodes_to_judge(agents: int) -> int:
    """Return how many episodes make a fair mean. The first to end among many agents are short."""
    return max(20, 2 * agents)


class RecentRewards:
    """The finite rewards of the latest `WINDOW` episodes."""

    def __init__(self) -> None:
        self._rewards: deque[float] = deque(maxlen=WINDOW)

    def extend(self, rewards: Iterable[float]) -> None:
        """Add the rewards of episodes that have ended."""
        self._rewards.extend(filter(math.isfinite, rewards))

    @property
    def full(self) -> bool:
        """Whether the window holds `WINDOW` episodes."""
        return len(self._rewards) == WINDOW

    @property
    def mean(self) -> float:
        """The mean reward. The window must not be empty."""
        return fmean(self._rewards)
