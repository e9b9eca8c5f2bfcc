"""The built-in statistics writers, and their settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from trainers.plugins import StatsWriterPlugin
from trainers.settings.base import Section, Text


def _without_password(uri: str) -> str:
    if "@" in uri and "://" in uri:
        raise ValueError("would put a password in the record. Set MLFLOW_TRACKING_URI instead")
    return uri


class WandbSettings(Section):
    """Where Weights & Biases puts a run."""

    mode: Literal["offline", "online"] = "offline"
    project: Text = "brainyard"
    entity: Text | None = None


class MLflowSettings(Section):
    """Where MLflow puts a run."""

    tracking_uri: Annotated[Text, AfterValidator(_without_password)] | None = None
    experiment: Text = "brainyard"


TRACKERS = {
    "wandb": StatsWriterPlugin(
        factory="trainers.runs.summaries.trackers:WandbTracker", settings=WandbSettings
    ),
    "mlflow": StatsWriterPlugin(
        factory="trainers.runs.summaries.trackers:MLflowTracker", settings=MLflowSettings
    ),
}
