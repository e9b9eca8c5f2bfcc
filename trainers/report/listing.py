"""Searching a results folder: an overview of each run, and the run that a model came from."""

import contextlib
import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trainers.errors import BrainyardError, ModelError
from trainers.report.comparison import RANDOM_SEED, read_settings
from trainers.report.curves import run_curves
from trainers.runs.checkpoints import read_checkpoints
from trainers.runs.names import CONFIGURATION, MODELS, RECORD, is_readable, is_run
from trainers.runs.reader import Run
from trainers.runs.record.run_json import Launch, Status
from trainers.runs.run import load_run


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
    brains: dict[str, BehaviorOverview] = {}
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
    found.started = record.launches[0].started
    found.seed = None if latest.seed == RANDOM_SEED else latest.seed
    found.commit, found.dirty, found.comment = latest.git.commit, latest.git.dirty, record.comment
    if found.comment:  # an older sweep's runs may have the game's arguments in their comments
        found.comment = re.sub(r"(?<=env_args=)\[.*\]", "(not shown)", found.comment)
    for launch in record.launches:
        read_settings(run, launch)  # a run is unreadable if these are
    found.brains = {name: BehaviorOverview(steps=n) for name, n in run.steps_reached.items()}
    for curve in run_curves(run):
        saved = found.brains.get(curve.behavior, BehaviorOverview(steps=0))
        steps = max(saved.steps, int(curve.steps[-1]))
        found.brains[curve.behavior] = BehaviorOverview(steps=steps, reward=curve.final)
    found.status = run.status


@dataclass(frozen=True)
class Source:
    """A launch that trained a model, or may have."""

    run: Run
    number: int  # from 1, as in `run_sources`
    launch: Launch
    exact: bool  # whether the run still keeps this very file


@dataclass(frozen=True)
class Provenance:
    """A model's metadata, and the launches that match it."""

    run_id: str
    behavior: str
    step: int
    commit: str | None
    dirty: bool
    sources: list[Source]


def trace_model(model: Path, results: Path) -> Provenance:
    """Look for a model's run in the folders around it and among `results`.

    An id can be renamed or used again, so a run that keeps the same bytes beats all others.
    """
    import onnx  # which listing runs need not wait for
    from google.protobuf.message import DecodeError

    try:
        content = model.read_bytes()
        metadata = {each.key: each.value for each in onnx.load_from_string(content).metadata_props}
        run_id, behavior, step = metadata["run_id"], metadata["behavior"], int(metadata["step"])
    except OSError as error:
        raise ModelError(f"Cannot read {model}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(f"{model} is not a whole ONNX model") from error
    except (KeyError, ValueError) as error:
        raise ModelError(f"{model} names no run: Brainyard did not export it") from error
    trace = Provenance(
        run_id, behavior, step, metadata.get("commit"), metadata.get("dirty") == "true", []
    )
    checksum = hashlib.sha256(content).hexdigest()
    folders = {path.resolve(): path for path in [*model.parents[:3], *run_folders(results)]}
    found = []
    for folder in folders.values():
        with contextlib.suppress(BrainyardError, OSError):  # not a run, or a damaged one
            found += _sources(Run(folder if folder.name else folder.resolve()), trace, checksum)
    trace.sources.extend([source for source in found if source.exact] or found)
    return trace


def _sources(run: Run, trace: Provenance, checksum: str) -> list[Source]:
    record = run.record
    launches = [
        (number, launch, launch.brains[trace.behavior])
        for number, launch in enumerate(record.launches, 1)
        if trace.behavior in launch.brains
    ]
    exact = any(
        own.model_sha256 == checksum
        for stored in read_checkpoints(run.path) + read_checkpoints(run.path, MODELS)
        for own in stored.manifest.brains.values()
    )
    fits = record.run_id == trace.run_id and any(
        launch.git.commit == trace.commit and own.first_step <= trace.step <= own.saved_step
        for _, launch, own in launches
    )
    if not (exact or fits):
        return []
    trained = [each for each in launches if each[2].first_step < trace.step] or launches[:1]
    return [Source(run, number, launch, exact) for number, launch, _ in trained[-1:]]
