"""The format of `sweep.json`: what a sweep was asked to do, and how its trials rank so far."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from trainers.runs.record.masking import write_masked
from trainers.runs.storage import read_versioned
from trainers.settings.behavior import Success
from trainers.settings.load import load_config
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
    reward: float  # or the win rate, if the search space has `rival`, or a score of `success`
    success: Success | None = None  # if all behaviors that count have this one

    @property
    def figure(self) -> float:
        """The result as users know it. Where lower is better, `reward` is its negative."""
        return self.reward * (self.success.sign if self.success else 1)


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
        return load_config(**self.sources(root), overrides=[*overrides, *last], quiet=True)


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

    return read_versioned(folder / FILE_NAME, FORMAT, parse)


def write_record(folder: Path, record: SweepRecord) -> None:
    """Replace a sweep's record."""
    write_masked(folder / FILE_NAME, json.loads(record.model_dump_json()), Secrets.read(folder))


class RankedTrial(NamedTuple):
    """A trial, with its runs on fresh seeds if it is a finalist."""

    trial: Trial
    finals: list[Trial]

    @property
    def fresh(self) -> list[Result]:
        """The results on the fresh seeds."""
        return [result for final in self.finals for result in final.latest]

    @property
    def confirmed(self) -> bool:
        """Whether it has trained to the end on every fresh seed."""
        return bool(self.finals) and all(final.status == "finished" for final in self.finals)


def objective(results: Sequence[Result]) -> float:
    """Return one number that orders equally many seeds by lessons passed, and then by reward.

    Tune and Optuna take a single number, so the mean reward is squeezed into less than a lesson.
    """
    reward = fmean(result.reward for result in results)
    return sum(result.lessons for result in results) + math.atan(reward) / math.pi


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Order trials by how far they trained and then by objective, with the failed ones last."""

    def key(trial: Trial) -> tuple[bool, int, float]:
        score = objective(trial.latest) if trial.latest else 0
        return trial.status != "failed", trial.percent, score

    return sorted(trials, key=key, reverse=True)


def finalists(record: SweepRecord) -> list[Trial]:
    """Return the best trials, which are trained again on fresh seeds."""
    finished = [trial for trial in ranked(record.trials) if trial.status == "finished"]
    return finished[: record.setup.search_space.finalists]


def rank_trials(record: SweepRecord) -> list[RankedTrial]:
    """Rank all trials. Finalists go by fresh seeds alone, which are free of selection bias."""
    numbers = {trial.number for trial in finalists(record)}
    finals = [final for final in record.finals if final.number in numbers]
    table = [
        RankedTrial(trial, [final for final in finals if final.number == trial.number])
        for trial in ranked(record.trials)
    ]
    return sorted(table, key=lambda row: -objective(row.fresh) if row.confirmed else math.inf)
