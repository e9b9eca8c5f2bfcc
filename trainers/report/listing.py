"""An overview of each run. A damaged folder does not stop the others from being listed."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from trainers.errors import BrainyardError
from trainers.report.comparison import read_settings
from trainers.report.curves import run_curves
from trainers.runs.names import CONFIGURATION, RECORD, is_readable, is_run
from trainers.runs.record.run_json import Status
from trainers.runs.run import Run, load_run
from trainers.settings.secrets import Secrets


class BehaviorOverview(BaseModel):
    """A behavior's steps and final reward."""

    steps: int
    reward: float | None = None  # over the last tenth of its steps


class Overview(BaseModel):
    """A run as `runs` lists it. What cannot be read is None, and `problem` says why."""

    id: str
    path: str
    status: Status | Literal["unreadable", "foreign"] = "unreadable"
    started: datetime | None = None
    commit: str | None = None
    dirty: bool | None = None
    seed: int | None = None
    comment: str | None = None
    brains: dict[str, BehaviorOverview] = Field(default_factory=dict)
    problem: str | None = None


def run_folders(results: Path) -> list[Path]:
    """Find the folders that we or `mlagents-learn` trained in, and those that cannot be opened."""
    return [path for path in sorted(results.glob("*")) if _may_be_run(path)]


def overview(path: Path) -> Overview:
    """Read as much as can be read of a run's folder."""
    found = Overview(id=path.name, path=str(path))
    try:
        if not is_readable(path):
            found.status, found.problem = "foreign", f"{path} is not a run"
        elif is_run(path) and not (path / RECORD).exists():
            found.problem = f"{path} has no {RECORD}"
        else:
            _read(load_run(path), found)
    except (BrainyardError, OSError) as error:
        found.problem = str(error)
    return found


def _may_be_run(path: Path) -> bool:
    try:
        return is_readable(path) or (path / CONFIGURATION).is_file()
    except OSError:
        return True


def _read(run: Run, found: Overview) -> None:
    record = run.record
    latest = record.latest
    found.started, found.seed = record.launches[0].started, latest.seed
    found.commit, found.dirty, found.comment = latest.git.commit, latest.git.dirty, record.comment
    secrets = Secrets()
    for launch in record.launches:
        secrets.hide_arguments(read_settings(run, launch).env_settings.env_args or ())
        for behavior, own in launch.brains.items():
            if own.settings is not None:
                found.brains[behavior] = BehaviorOverview(steps=own.saved_step)
    found.comment = found.comment and secrets.hide_in(found.comment)
    for curve in run_curves(run, run.id, run.id):
        saved = found.brains.get(curve.behavior, BehaviorOverview(steps=0))
        steps = max(saved.steps, int(curve.steps[-1]))
        found.brains[curve.behavior] = BehaviorOverview(steps=steps, reward=curve.final)
    found.status = run.status
