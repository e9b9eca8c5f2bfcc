"""The files and options from which every run of a sweep gets its settings."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trainers.experiments.sweeps.space import Values, setting_path
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings


class BaseConfig(BaseModel, frozen=True):
    """A command line before it is resolved.

    Resolved settings would not do: in them, a value that follows another, as `beta_schedule`
    follows `learning_rate_schedule`, has become fixed.
    """

    config: str
    curriculum: str | None = None
    sampler: str | None = None
    overrides: list[tuple[tuple[str, ...], Any]] = []

    def sources(self, root: Path) -> dict[str, Path]:
        """Locate the files by their role. Their paths are relative to `root`."""
        paths = {"config": self.config, "curriculum": self.curriculum, "sampler": self.sampler}
        return {role: root / path for role, path in paths.items() if path}

    def settings(self, root: Path, values: Values, *last: Override) -> RunSettings:
        """Resolve the settings as if `values` had been given with `--set`."""
        overrides = [Override(*each) for each in self.overrides]
        overrides += [Override(setting_path(key), value) for key, value in values.items()]
        return load_settings(**self.sources(root), overrides=[*overrides, *last], quiet=True)
