"""Users' own figures in a behavior's summaries."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping

from numpy.typing import ArrayLike

from trainers.summaries import values
from trainers.summaries.behavior import BehaviorSummaries, is_plottable

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 10.0  # between two messages about one timed block


class BrainLog:
    """Adds your own figures to one behavior's summaries, at that behavior's current step.

    A behavior that has not appeared yet, or only plays, has no summaries: what is logged for it is
    dropped, with one warning. NaN and infinity are left out.
    """

    def __init__(self, behavior: str, by_behavior: Mapping[str, BehaviorSummaries]) -> None:
        self._behavior, self._by_behavior = behavior, by_behavior
        self._warned = False
        self._quiet_until: dict[str, float] = {}

    def scalar(self, tag: str, value: float) -> None:
        """Write a number now, to TensorBoard and the metrics file."""
        if summaries := self._summaries():
            summaries.write_scalars(summaries.step, {tag: float(value)})

    def moving_average(self, tag: str, value: float, window: int = 100) -> None:
        """Add a reading. Every summary shows the mean of the latest `window` readings."""
        if window < 1:
            raise ValueError(f"The window of {tag!r} must be at least 1; found {window}")
        if (summaries := self._summaries()) and is_plottable(value):
            readings = summaries.moving_averages.get(tag)
            if readings is None or readings.maxlen != window:
                readings = summaries.moving_averages[tag] = deque(readings or (), window)
            readings.append(float(value))

    def histogram(self, tag: str, numbers: ArrayLike) -> None:
        """Write the distribution of an array of any shape."""
        if summaries := self._summaries():
            summaries.write(values.histogram(tag, numbers))

    def heat_map(
        self, tag: str, x: ArrayLike, y: ArrayLike, labels: tuple[str, str] = ("x", "y")
    ) -> None:
        """Write the joint distribution of pairs, given as two arrays of one size."""
        if summaries := self._summaries():
            summaries.write(*values.HeatMap.of(summaries.step, x, y).summaries(tag, labels))

    def image(self, tag: str, pixels: ArrayLike) -> None:
        """Write [H, W] or [H, W, 1, 3 or 4]: integers from 0 to 255, or floats from 0 to 1."""
        if summaries := self._summaries():
            summaries.write(values.image(tag, values.to_picture(pixels)))

    def audio(self, tag: str, samples: ArrayLike, sample_rate: int = 44_100) -> None:
        """Write a sound, [frames] or [frames, 1 or 2], with samples from -1 to 1."""
        if summaries := self._summaries():
            summaries.write(values.audio(tag, samples, sample_rate))

    def text(self, tag: str, text: str) -> None:
        """Write text, which TensorBoard renders as Markdown."""
        if summaries := self._summaries():
            summaries.write(values.markdown(tag, text))

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Time a block. `Time/<name>` shows the seconds spent in it between two summaries.

        The console shows each failure, and a success unless it has just shown one of that name.
        """
        start, failure = time.perf_counter(), None
        try:
            yield
        except Exception as error:
            failure = error
            raise
        finally:
            seconds = time.perf_counter() - start
            if failure:
                message = "%s: %s failed after %.3g s: %r"
                logger.warning(message, self._behavior, name, seconds, failure)
            elif start >= self._quiet_until.get(name, 0):
                self._quiet_until[name] = start + _QUIET_SECONDS
                logger.info("%s: %s done in %.3g s.", self._behavior, name, seconds)
            if summaries := self._summaries():
                summaries.add(f"Time/{name}", seconds, "sum")

    def latest(self, tag: str) -> float | None:
        """Return the current value of any statistic or logged figure, or None if it has none."""
        summaries = self._by_behavior.get(self._behavior)
        return summaries.latest(tag) if summaries else None

    def _summaries(self) -> BehaviorSummaries | None:
        summaries = self._by_behavior.get(self._behavior)
        if summaries is None and not self._warned:
            self._warned = True
            logger.warning(
                "Nothing is logged for %r while it is not training. Behaviors in training: %s.",
                self._behavior,
                ", ".join(map(repr, self._by_behavior)) or "none",
            )
        return summaries
