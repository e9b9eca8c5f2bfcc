"""A watchdog for tests whose episodes come from no game."""

from trainers.evaluation.watchdog import Watchdog
from trainers.rollout.collector import LocalCollector


def stopped_watchdog():
    """Its clock stands still, so it never gives an episode up."""
    return Watchdog(LocalCollector(None), 60, lambda: 0.0)
