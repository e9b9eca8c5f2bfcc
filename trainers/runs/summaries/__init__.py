"""TensorBoard summaries and the metrics file, written without TensorFlow."""

from trainers.runs.summaries.log import BrainLog
from trainers.runs.summaries.observer import Summaries

__all__ = ["BrainLog", "Summaries"]
