"""From a model file back to the launch that trained it."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from trainers.errors import BrainyardError, ModelError
from trainers.report.listing import run_folders
from trainers.runs.checkpoints import read_checkpoints
from trainers.runs.names import MODELS
from trainers.runs.record.run_json import Launch
from trainers.runs.run import Run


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
