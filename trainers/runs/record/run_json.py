"""The format of `run.json`: where a run came from, and how each launch of it went."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from trainers.errors import OutputError
from trainers.runs.checkpoints import Json
from trainers.runs.names import RECORD
from trainers.runs.record.masking import write_masked
from trainers.runs.storage import read_versioned
from trainers.settings.secrets import Secrets
from trainers.specs import ActionSpec, ObservationSpec

FORMAT = 1
SHORT_HASH = 10  # the digits of a commit that are shown

# "killed" is found out by readers and by the next launch; a killed run cannot write it.
Status = Literal["running", "finished", "stopped", "failed", "killed"]


class DamagedRecordError(OutputError):
    """`run.json` is missing or cannot be understood."""


class Git(BaseModel):
    """The state of the user's project."""

    folder: str | None = None
    commit: str | None = None
    branch: str | None = None
    dirty: bool | None = None  # whether tracked files differ from the commit
    untracked: list[str] = []
    diff: str | None = None  # a path within the run folder
    kept: list[str] = []  # untracked files of which the run has copies
    left_out: list[str] = []  # changed files that the diff only names
    note: str | None = None  # why something above is missing


class Game(BaseModel):
    """What was trained on."""

    path: str | None  # None for the Editor
    package_version: str | None = None
    build_sha256: str | None = None


class Process(BaseModel):
    """The trainer's process. Its start time tells it from a later one with the same id."""

    host: str
    id: int
    started: float


class FindingRecord(BaseModel):
    """What a check found during training."""

    step: int
    check: str
    message: str


class BehaviorRecord(BaseModel):
    """One behavior as the game presented it, and the settings that it trained with."""

    observations: tuple[ObservationSpec, ...]
    actions: ActionSpec
    settings: Json | None  # with steps in decisions; None if the behavior only played
    first_step: int
    saved_step: int
    findings: list[FindingRecord] = []
    verdict: str | None = None  # with its explanation


class Launch(BaseModel):
    """The start of a run, or one resume of it."""

    status: Status = "running"
    reason: str | None = None  # why it ended
    started: datetime
    updated: datetime
    command: list[str]
    comment: str | None
    seed: int
    settings: Json  # laid out as in `configuration.yaml`
    changes: dict[str, tuple[Any, Any]] = {}  # since the launch before
    sources: dict[str, str] = {}  # each file read, and its copy
    git: Git
    game: Game
    brains: dict[str, BehaviorRecord] = {}
    constants: Json = {}  # of the learning code, from the first update on
    callbacks: list[str] = []  # and other functions of the user's
    plugins: dict[str, str] = {}
    versions: dict[str, str]
    hardware: Json
    process: Process


class RunRecord(BaseModel):
    """A run's launches, oldest first."""

    format: int = FORMAT
    run_id: str
    launches: list[Launch] = Field(min_length=1)

    @property
    def latest(self) -> Launch:
        """The most recent launch."""
        return self.launches[-1]

    @property
    def comment(self) -> str | None:
        """The most recent comment, which a resume need not repeat."""
        return next((each.comment for each in reversed(self.launches) if each.comment), None)


def now() -> datetime:
    """Return the time as the record holds it."""
    return datetime.now(UTC).replace(microsecond=0)


def read_record(run: Path) -> RunRecord:
    """Read a run's record."""
    return read_versioned(run / RECORD, FORMAT, RunRecord.model_validate, DamagedRecordError)


def write_record(run: Path, record: RunRecord, secrets: Secrets) -> None:
    """Replace a run's record, as strict JSON: an infinite setting is written as a string."""
    lenient = json.dumps(record.model_dump(), default=_plain)
    write_masked(run / RECORD, json.loads(lenient, parse_constant=str), secrets)


def _plain(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
