"""The checkpoint format: a numbered folder of arrays and models, with a manifest of checksums.

It holds named arrays and JSON, never pickled objects. A folder is filled under a temporary name,
and one rename commits it and its manifest. So a numbered folder that does not match its manifest
was damaged afterwards, never left half done.
"""

import contextlib
import functools
import hashlib
import json
import logging
import math
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import BaseModel

from trainers.errors import ModelError
from trainers.runs.names import CHECKPOINTS, MODELS
from trainers.runs.storage import PARTIAL, read_versioned, rename, sync_folder, synced
from trainers.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)

Json = dict[str, Any]

FORMAT = 1
_MANIFEST = "manifest.json"
_DAMAGED = ".damaged"


@dataclass(frozen=True)
class BehaviorState:
    """All that one behavior needs to go on learning."""

    step: int
    spec: BehaviorSpec
    arrays: Mapping[str, Array]
    values: Json
    model: bytes | None  # the `.onnx` file for Unity; None if exporting failed
    reward: float | None = None  # the mean over recent episodes of the latest lesson
    stage: int = 0  # the curriculum's stage when that lesson began
    requested: bool = True  # whether the behavior's own `checkpoint_interval` asked for this step
    rated: bool = True  # false once self-play is off, when a rating in `values` no longer moves


# The arrays and the model have files of their own. `SavedBehavior` has all the other fields.
_IN_MANIFEST = [each.name for each in fields(BehaviorState) if each.name not in ("arrays", "model")]


@dataclass(frozen=True)
class Checkpoint:
    """One consistent state of every behavior and the curriculum."""

    brains: Mapping[str, BehaviorState]
    curriculum: Json


class DamagedCheckpointError(ModelError):
    """A checkpoint's files are missing, unreadable or not as they were written."""

    def __init__(self, folder: Path, cause: object) -> None:
        super().__init__(f"The checkpoint {folder} is damaged ({cause})")
        self._folder = folder

    def warn_skipped(self) -> None:
        """Tell the user that it is passed over, unless a live run has just pruned it."""
        if self._folder.exists():
            logger.warning("%s. It is kept, and skipped.", self)


class SavedBehavior(BaseModel):
    """What a manifest says of one behavior."""

    step: int
    reward: float | None
    stage: int
    requested: bool = True
    rated: bool = True
    spec: BehaviorSpec
    values: Json
    arrays: list[str]  # the names of the `.npy` records in the arrays file, in order
    arrays_sha256: str
    model_sha256: str | None  # None if exporting failed


class Manifest(BaseModel):
    """All of a checkpoint but its arrays and models. Behaviors' files are named by position."""

    time: float
    brains: dict[str, SavedBehavior]
    curriculum: Json


@dataclass(frozen=True)
class StoredCheckpoint:
    """A committed checkpoint. Its files are read, and checked, only when they are asked for."""

    folder: Path
    manifest: Manifest

    def load(self) -> Checkpoint:
        """Read every behavior and the curriculum."""
        brains = {behavior: self.behavior_state(behavior) for behavior in self.manifest.brains}
        return Checkpoint(brains, self.manifest.curriculum)

    def behavior_state(self, behavior: str) -> BehaviorState:
        """Read one behavior."""
        saved = self.manifest.brains[behavior]
        with self._open(self._file(behavior, "arrays"), saved.arrays_sha256) as file:
            arrays = {
                name: np.lib.format.read_array(file, allow_pickle=False) for name in saved.arrays
            }
        shared = {name: getattr(saved, name) for name in _IN_MANIFEST}
        return BehaviorState(**shared, arrays=arrays, model=self.model(behavior))

    def model(self, behavior: str) -> bytes | None:
        """Read one behavior's model, if it was exported."""
        if (checksum := self.manifest.brains[behavior].model_sha256) is None:
            return None
        with self._open(self.model_path(behavior), checksum) as file:
            return file.read()

    def model_path(self, behavior: str) -> Path:
        """Locate the checkpoint's own copy of a model."""
        return self._file(behavior, "onnx")

    def _file(self, behavior: str, suffix: str) -> Path:
        return self.folder / f"{list(self.manifest.brains).index(behavior)}.{suffix}"

    @contextlib.contextmanager
    def _open(self, path: Path, checksum: str) -> Iterator[BufferedReader]:
        try:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                    raise ValueError(f"{path.name} does not match its checksum")
                file.seek(0)
                yield file
        except OSError as error:
            raise DamagedCheckpointError(self.folder, f"{path.name}: {error.strerror}") from error
        except ValueError as error:
            raise DamagedCheckpointError(self.folder, error) from error


def checkpoint_folders(run: Path, store: str = CHECKPOINTS) -> list[Path]:
    """List a run's committed checkpoints, newest first."""
    folders = (run / store).glob("*")
    return sorted(
        (folder for folder in folders if folder.name.isdecimal()),
        key=lambda folder: int(folder.name),
        reverse=True,
    )


def read_checkpoints(run: Path, store: str = CHECKPOINTS) -> list[StoredCheckpoint]:
    """Read a run's manifests, newest first. A damaged one is skipped with a warning."""
    stored = []
    for folder in checkpoint_folders(run, store):
        try:
            stored.append(StoredCheckpoint(folder, _read_manifest(folder)))
        except DamagedCheckpointError as error:
            error.warn_skipped()
    return stored


def write_checkpoint(
    run: Path, checkpoint: Checkpoint, name: str = CHECKPOINTS
) -> StoredCheckpoint:
    """Add a checkpoint to a run. If this raises, nothing was added."""
    store = run / name
    numbers = [
        int(found[1])
        for entry in store.iterdir()
        if (found := re.fullmatch(rf"(\d+)({_DAMAGED})?", entry.name))
    ]
    folder = store / f"{max(numbers, default=0) + 1:06}"
    for leftover in (*run.glob(f"{CHECKPOINTS}/*{PARTIAL}"), *run.glob(f"{MODELS}/*{PARTIAL}")):
        shutil.rmtree(leftover, ignore_errors=True)
    partial = folder.with_suffix(PARTIAL)
    try:
        partial.mkdir()
        brains = {
            behavior: _write_behavior(partial / str(position), state)
            for position, (behavior, state) in enumerate(checkpoint.brains.items())
        }
        manifest = Manifest(time=time.time(), brains=brains, curriculum=checkpoint.curriculum)
        _write_manifest(partial, manifest)
        sync_folder(partial)
        rename(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return StoredCheckpoint(folder, manifest)


def remove_checkpoint(folder: Path) -> None:
    """Delete a checkpoint, withdrawing it first so that half of one is never seen."""
    partial = folder.with_suffix(PARTIAL)
    rename(folder, partial)
    shutil.rmtree(partial)


def set_aside_damaged(folder: Path) -> None:
    """Keep a damaged checkpoint under a name that is neither read nor pruned."""
    rename(folder, folder.with_suffix(_DAMAGED))


class _HashingWriter:
    """Writes to a file and keeps a checksum, so that a replay buffer is never copied whole.

    Given the file itself, `np.save` can lose the error of a full disk, and hashing the file
    afterwards would then pass a truncated one as sound.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.digest, self._file = hashlib.sha256(), file

    def write(self, content: bytes) -> int:
        self.digest.update(content)
        return self._file.write(content)


def _write_behavior(stem: Path, state: BehaviorState) -> SavedBehavior:
    with synced(stem.with_suffix(".arrays")) as file:
        records = _HashingWriter(file)
        for array in state.arrays.values():
            np.save(records, array, allow_pickle=False)
    if state.reward is not None and not math.isfinite(state.reward):
        state = replace(state, reward=None)
    model = state.model
    return SavedBehavior(
        **{name: getattr(state, name) for name in _IN_MANIFEST},
        arrays=list(state.arrays),
        arrays_sha256=records.digest.hexdigest(),
        model_sha256=None if model is None else _write(stem.with_suffix(".onnx"), model),
    )


def _write(path: Path, content: bytes) -> str:
    with synced(path) as file:
        file.write(content)
    return hashlib.sha256(content).hexdigest()


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    content = manifest.model_dump()
    stored = {"format": FORMAT, "sha256": _checksum(content), "checkpoint": content}
    _write(folder / _MANIFEST, _encode(stored))


def _read_manifest(folder: Path) -> Manifest:
    def parse(stored: Json) -> Manifest:
        if stored["sha256"] != _checksum(stored["checkpoint"]):
            raise DamagedCheckpointError(folder, f"{_MANIFEST} does not match its checksum")
        return Manifest.model_validate(stored["checkpoint"])

    damaged = functools.partial(DamagedCheckpointError, folder)
    return read_versioned(folder / _MANIFEST, FORMAT, parse, damaged)


def _checksum(content: Json) -> str:
    return hashlib.sha256(_encode(content)).hexdigest()


def _encode(content: Json) -> bytes:
    return json.dumps(content, default=lambda number: number.tolist()).encode()
