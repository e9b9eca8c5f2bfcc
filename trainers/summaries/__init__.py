"""TensorBoard summaries and the metrics file, written without TensorFlow."""

from trainers.summaries.log import BrainLog
from trainers.summaries.observer import Summaries

__all__ = ["BrainLog", "Summaries"]
