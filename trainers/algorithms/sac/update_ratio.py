"""When SAC takes gradient steps, and how many of them make an update."""

import math

from trainers.settings.behavior import SACHyperparameters

FEWEST_STEPS, MOST_STEPS = 32, 256  # gradient steps in an update
WORK = 2**30  # weights times batch size times gradient steps, beside which publishing is cheap
FRESH_SHARE = 0.1  # of the store, which one policy may fill
REFILL_SHARE, LONGEST_REFILL = 0.1, 10_000  # of the steps that a resumed store has lost


class UpdateRatio:
    """Counts from the steps that the store has been given, so a resume owes nothing.

    It keeps no state and reads no clock, which lets a seed repeat a run.
    """

    def __init__(self, settings: SACHyperparameters, weights: int) -> None:
        self._settings = settings
        self._most = min(max(WORK // (weights * settings.batch_size), FEWEST_STEPS), MOST_STEPS)

    def update_interval(self, stored: int) -> int:
        """Give the steps to collect for the next update: few at first, while the policy is new."""
        every, room = self._settings.steps_per_update, self._settings.buffer_size
        wanted = max(FRESH_SHARE * min(stored, room), FEWEST_STEPS * every)
        steps = min(wanted, self._most * every, room / 2)
        return max(math.ceil(steps), self._settings.batch_size - stored)

    def wait(self, lost: int) -> int:
        """Give the steps to store before learning, if `lost` steps were taken and never stored."""
        refill = min(int(REFILL_SHARE * lost), LONGEST_REFILL, self._settings.buffer_size)
        return max(self._settings.buffer_init_steps, refill, 0)


def steps_due(before: int, after: int, every: float) -> int:
    """Count the gradient steps, one in `every` steps past 0, between two counts of steps."""
    return math.floor(max(after, 0) / every) - math.floor(max(before, 0) / every)
