"""A watchdog for tests whose harvests come from no game."""

from trainers.rollout.collector import LocalCollector
from trainers.watchdog import Watchdog


def stopped_watchdog():
    """Its clock stands still, so it never gives an episode up."""
    return Watchdog(LocalCollector(None), 60, lambda: 0.0)
