"""The built-in statistics writers, and their settings."""

import re
from typing import Literal, Self

from pydantic import model_validator

from trainers.plugins import StatsWriterPlugin
from trainers.settings.base import Section, Text


class WandbSettings(Section):
    """Where Weights & Biases puts a run."""

    mode: Literal["offline", "online"] = "offline"
    project: Text = "brainyard"
    entity: Text | None = None


class MLflowSettings(Section):
    """Where MLflow puts a run."""

    tracking_uri: Text | None = None
    experiment: Text = "brainyard"

    @model_validator(mode="after")
    def _refuse_password(self) -> Self:
        """Check the section and not the key, whose message would quote the password."""
        if re.search("://[^/].*@", self.tracking_uri or ""):
            raise ValueError(
                "tracking_uri would put a password in the record. Set MLFLOW_TRACKING_URI instead"
            )
        return self


TRACKERS = {
    "wandb": StatsWriterPlugin(
        factory="trainers.summaries.trackers:WandbTracker", settings=WandbSettings
    ),
    "mlflow": StatsWriterPlugin(
        factory="trainers.summaries.trackers:MLflowTracker", settings=MLflowSettings
    ),
}
