"""The format of `sweep.json`: what a sweep was asked to do, and how far each trial has come."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from trainers.errors import OutputError
from trainers.runs.durable import write_atomically
from trainers.runs.record.masking import masked_record, store_secrets
from trainers.runs.storage import read_versioned
from trainers.settings.load import load_settings
from trainers.settings.overrides import Override
from trainers.settings.run import RunSettings
from trainers.settings.secrets import Secrets
from trainers.sweeps.space import SearchSpace, Values, setting_path

FILE_NAME = "sweep.json"
FORMAT = 1
COMPLETE = 100  # percent of `max_steps`


class Result(BaseModel, frozen=True):
    """How one run did."""

    lessons: int  # passed, over all parameters
    reward: float  # or the win rate, if the search space has `rival`


class Trial(BaseModel):
    """One choice of values, trained once on each of some seeds."""

    number: int  # 0 is the config as it stands
    values: Values
    seeds: list[int]  # each by its place, from 1, in the sweep's series of seeds
    final: bool = False  # a finalist on a fresh seed
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    results: dict[int, list[Result]] = {}  # by percent of training, with one for each seed
    error: str | None = None

    @property
    def name(self) -> str:
        """The start of the ids of the trial's runs."""
        return f"trial-{self.number:02}"

    @property
    def label(self) -> str:
        """A name that no other trial or final of the sweep has."""
        return self.run_id(self.seeds[0]) if self.final else self.name

    @property
    def percent(self) -> int:
        """How far the runs had trained when they were last scored."""
        return max(self.results, default=0)

    @property
    def latest(self) -> list[Result]:
        """Each seed's result at that point."""
        return self.results.get(self.percent, [])

    def run_id(self, seed: int) -> str:
        """Name one of the runs, in the way that makes `report` group the seeds."""
        return f"{self.name}-s{seed}"


class BaseConfig(BaseModel, frozen=True):
    """The files and overrides from which every run of a sweep gets its settings.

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


class Setup(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """All that is fixed when a sweep starts. Its files' paths are relative to its folder."""

    search_space: Annotated[SearchSpace, Field(alias="plan")]
    base_config: Annotated[BaseConfig, Field(alias="recipe")]
    seed: int
    integer_keys: Annotated[list[str], Field(alias="whole")] = []  # of ranges
    unchanged: Values = {}  # the values of trial 0
    command: list[str] = []


class SweepRecord(BaseModel):
    """A sweep, with its trials in the order in which they started."""

    format: int = FORMAT
    setup: Setup
    trials: list[Trial] = []
    finals: list[Trial] = []


def read_record(folder: Path) -> SweepRecord:
    """Read a sweep's record."""

    def parse(content: object) -> SweepRecord:
        return SweepRecord.model_validate(Secrets.read(folder).reveal(content))

    return read_versioned(folder / FILE_NAME, FORMAT, parse, too_new=OutputError)


def write_record(folder: Path, record: SweepRecord) -> None:
    """Replace a sweep's record."""
    secrets = Secrets.read(folder)
    content = masked_record(json.loads(record.model_dump_json()), secrets)
    store_secrets(folder, secrets)
    write_atomically(folder / FILE_NAME, json.dumps(content, indent=2).encode() + b"\n")
