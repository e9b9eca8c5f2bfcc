"""The format of `sweep.json`: what a sweep was asked to do, and how far each trial has come."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trainers.errors import OutputError
from trainers.experiments.sweeps.base_config import BaseConfig
from trainers.experiments.sweeps.space import SearchSpace, Values
from trainers.runs.durable import write_atomically
from trainers.runs.masking import masked_record, store_secrets
from trainers.settings.secrets import Secrets

FILE_NAME = "sweep.json"
FORMAT = 1
COMPLETE = 100  # percent of `max_steps`


class Result(BaseModel, frozen=True):
    """How one run did."""

    lessons: int  # passed, over all parameters
    reward: float  # or the win rate, if there is a rival


class Trial(BaseModel):
    """One choice of values, trained once on each of some seeds."""

    number: int  # 0 is the config as it stands
    values: Values
    seeds: list[int]  # each by its place, from 1, in the sweep's series of seeds
    final: bool = False  # a leader on a fresh seed
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    results: dict[int, list[Result]] = {}  # by percent of training, with one for each seed
    error: str | None = None

    @property
    def name(self) -> str:
        """Give the start of the ids of the trial's runs."""
        return f"trial-{self.number:02}"

    @property
    def label(self) -> str:
        """Give a name that no other trial or final of the sweep has."""
        return self.run_id(self.seeds[0]) if self.final else self.name

    @property
    def percent(self) -> int:
        """Tell how far the runs had trained when they were last scored."""
        return max(self.results, default=0)

    @property
    def latest(self) -> list[Result]:
        """Give each seed's result at that point."""
        return self.results.get(self.percent, [])

    def run_id(self, seed: int) -> str:
        """Name one of the runs, in the way that makes `report` group the seeds."""
        return f"{self.name}-s{seed}"


class Setup(BaseModel, frozen=True):
    """All that is fixed when a sweep starts. Its files' paths are relative to its folder."""

    plan: SearchSpace
    recipe: BaseConfig
    seed: int
    whole: list[str] = []  # the keys whose ranges are of whole numbers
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
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise OutputError(
                f"{path} has format {content['format']}, and this version of Brainyard reads "
                f"formats up to {FORMAT}. Upgrade Brainyard to use this sweep."
            )
        return SweepRecord.model_validate(Secrets.read(folder).reveal(content))
    except OSError as error:
        raise OutputError(f"Cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise OutputError(f"{path} is damaged: it is not a whole sweep record.") from error


def write_record(folder: Path, record: SweepRecord) -> None:
    """Replace a sweep's record."""
    secrets = Secrets.read(folder)
    content = masked_record(json.loads(record.model_dump_json()), secrets)
    store_secrets(folder, secrets)
    write_atomically(folder / FILE_NAME, json.dumps(content, indent=2).encode() + b"\n")
