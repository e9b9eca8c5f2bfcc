"""What a user's callback can do to the run that calls it."""

from collections.abc import Callable

from trainers.errors import OutputError
from trainers.events import Event
from trainers.stop import StopRequest
from trainers.summaries import BrainLog, Summaries


class Control:
    """A callback's handle on its run."""

    def __init__(self, stop: StopRequest, summaries: Summaries | None) -> None:
        self._stop, self._summaries = stop, summaries

    def stop(self, reason: str = "a callback asked to stop") -> None:
        """End the run at its next safe point, saving it if it is training."""
        self._stop.request(reason)

    def log(self, behavior: str) -> BrainLog:
        """Return the log through which to add to a behavior's TensorBoard summaries."""
        if self._summaries is None:
            raise OutputError("Playing writes nothing to a run, so it has no log.")
        return self._summaries.log(behavior)


Callback = Callable[[Event, Control], None]
