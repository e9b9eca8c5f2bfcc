"""A run's checkpoints, the models kept between them, and the copies that users look for.

`<Behavior>.onnx` and the like are copies, so moving one into a Unity project harms nothing.
`retention.py` decides which models are kept, and which is the best.
"""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, TypeVar

from trainers.errors import ModelError
from trainers.runs import checkpoints, retention
from trainers.runs.checkpoints import Checkpoint, DamagedCheckpointError, Json, StoredCheckpoint
from trainers.runs.names import CHECKPOINTS, LOGS, MODELS, behavior_folder
from trainers.runs.storage import PARTIAL, write_atomically

logger = logging.getLogger(__name__)

T = TypeVar("T")
Which = int | Literal["best"] | None  # a step, each behavior's best, or the newest
_STATUS_FORMAT = "0.3.0"  # ML-Agents' own number for this file


class NothingIntactError(ModelError):
    """Every checkpoint that was tried is damaged."""


def model_path(run: Path, behavior: str, which: Which = None) -> Path:
    """Locate `<Behavior>.onnx`, or `<Behavior>/<Behavior>-<which>.onnx`."""
    folder = behavior_folder(run, behavior)
    return run / f"{folder.name}.onnx" if which is None else folder / f"{folder.name}-{which}.onnx"


class ModelStore:
    """Reads `run_checkpoints/` and `run_models/` when first asked, then follows its own writes.

    Every list is newest first. Only the trainer that holds the run's lock may write.
    """

    def __init__(self, run: Path) -> None:
        self._run = run

    @cached_property
    def checkpoints(self) -> list[StoredCheckpoint]:
        """The whole checkpoints, from which training can resume."""
        return checkpoints.read_checkpoints(self._run)

    @cached_property
    def between(self) -> list[StoredCheckpoint]:
        """The models kept between checkpoints. Each holds only one behavior's policy."""
        return checkpoints.read_checkpoints(self._run, MODELS)

    @property
    def kept(self) -> list[StoredCheckpoint]:
        """The checkpoints and the models between them."""
        return retention.newest_first(self.checkpoints, self.between)

    @property
    def steps(self) -> dict[str, list[int]]:
        """The steps at which each behavior has a checkpoint, in rising order."""
        steps: dict[str, set[int]] = {}
        for each in self.checkpoints:
            for behavior, saved in each.manifest.brains.items():
                steps.setdefault(behavior, set()).add(saved.step)
        return {behavior: sorted(kept) for behavior, kept in steps.items()}

    def select(self, which: Which, *, whole: bool = False) -> list[StoredCheckpoint]:
        """List where `which` may be. The "best" may lie between checkpoints, unless `whole`."""
        stored = self.kept if which == "best" and not whole else list(self.checkpoints)
        if not stored:
            raise ModelError(f"{self._run} has no checkpoint that can be read")
        if which is None or which == "best":
            return stored
        if at_step := [
            each
            for each in stored
            if any(saved.step == which for saved in each.manifest.brains.values())
        ]:
            return at_step
        kept = "; ".join(
            f"{behavior!r} at {', '.join(map(str, steps))}"
            for behavior, steps in self.steps.items()
        )
        raise ModelError(f"{self._run} has no checkpoint at step {which!r}. It keeps {kept}")

    def load(self, which: Which, *, whole: bool) -> Checkpoint:
        """Read the newest good checkpoint, the one at a step, or each behavior's own best."""
        stored = self.select(which, whole=whole)
        if which != "best":
            return self.read(stored, StoredCheckpoint.load)
        brains = {}
        for behavior in retention.behaviors_in(stored):
            holding = [each for each in stored if behavior in each.manifest.brains]
            brains[behavior] = self.read(
                retention.best_first(stored, behavior) or holding,
                partial(StoredCheckpoint.behavior_state, behavior=behavior),
            )
        return Checkpoint(brains, stored[0].manifest.curriculum)

    def model_files(self, which: Which) -> dict[str, Path]:
        """Locate the newest models, a step's or the best. A behavior never exported is left out."""
        stored, files = self.select(which), {}
        order = retention.best_first if which == "best" else retention.with_model
        for behavior in retention.behaviors_in(stored):
            if not (ranked := order(stored, behavior)):
                continue
            if which is None and ranked[0] is not stored[0]:
                step = ranked[0].manifest.brains[behavior].step
                logger.warning(
                    "The newest model of %r is from an earlier step, %d.", behavior, step
                )
            files[behavior] = self.read(ranked, partial(self._model_file, behavior, which))
        return files

    def read(
        self, candidates: Sequence[StoredCheckpoint], read: Callable[[StoredCheckpoint], T]
    ) -> T:
        """Read the first candidate that is intact. The store forgets the damaged ones before it."""
        for candidate in list(candidates):
            try:
                return read(candidate)
            except DamagedCheckpointError as error:
                error.warn_skipped()
                self.checkpoints = [each for each in self.checkpoints if each is not candidate]
                self.between = [each for each in self.between if each is not candidate]
        raise NothingIntactError(
            f"Every such checkpoint of {self._run} is damaged, or was just pruned"
        )

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Commit a checkpoint. If this raises `OSError`, nothing was added."""
        # The user may have deleted checkpoints to make room, or the whole run by mistake.
        self.checkpoints = [each for each in self.checkpoints if each.folder.exists()]
        (self._run / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        checkpoint = retention.with_earlier_requests(checkpoint, self.checkpoints)
        self.checkpoints.insert(0, checkpoints.write_checkpoint(self._run, checkpoint))

    def add_model(self, checkpoint: Checkpoint) -> None:
        """Keep one behavior's model between checkpoints, and drop another if there are too many."""
        [behavior] = checkpoint.brains
        self.between = [each for each in self.between if each.folder.exists()]
        (self._run / MODELS).mkdir(exist_ok=True)
        self.between.insert(0, checkpoints.write_checkpoint(self._run, checkpoint, MODELS))
        while surplus := retention.surplus_model(self.between, behavior):
            self.between.remove(surplus)
            checkpoints.remove_checkpoint(surplus.folder)
        self._publish_best(behavior)

    def prune(self, keep: Mapping[str, int]) -> None:
        """Delete checkpoints beyond `keep` steps of each behavior, and set damaged ones aside."""
        intact = {each.folder for each in self.checkpoints}
        for folder in set(checkpoints.checkpoint_folders(self._run)) - intact:
            checkpoints.set_aside_damaged(folder)
        wanted = retention.folders_to_keep(self.checkpoints, keep)
        for each in [each for each in self.checkpoints if each.folder not in wanted]:
            if each.folder.exists():
                checkpoints.remove_checkpoint(each.folder)
            self.checkpoints.remove(each)
        self._write_training_status(keep)

    def publish(self, behavior: str, model: bytes, keep: int) -> Path:
        """Write the copies of a behavior's newest and best models, and delete those not kept."""
        folder = behavior_folder(self._run, behavior)
        folder.mkdir(exist_ok=True)
        for which in None, self.checkpoints[0].manifest.brains[behavior].step:
            _write_copy(model_path(self._run, behavior, which), model)
        steps = retention.recent_steps(self.checkpoints, behavior, keep)
        for path in list(folder.iterdir()):
            found = re.fullmatch(rf"{re.escape(folder.name)}-(\d+)\.onnx", path.name)
            if path.name.endswith(f".onnx{PARTIAL}") or (
                found and keep > 0 and int(found[1]) not in steps
            ):
                path.unlink()
        self._publish_best(behavior)
        return model_path(self._run, behavior)

    def _model_file(self, behavior: str, which: Which, stored: StoredCheckpoint) -> Path:
        """Locate a checkpoint's model: the copy that users know, if that is still the same."""
        content = stored.model(behavior) or b""
        step = stored.manifest.brains[behavior].step
        copy = model_path(self._run, behavior, step if isinstance(which, int) else which)
        return copy if _has_content(copy, content) else stored.model_path(behavior)

    def _publish_best(self, behavior: str) -> None:
        ranked = retention.best_first(self.kept, behavior)
        with contextlib.suppress(NothingIntactError):
            model = self.read(ranked, lambda each: each.model(behavior) or b"")
            path = model_path(self._run, behavior, "best")
            path.parent.mkdir(exist_ok=True)
            _write_copy(path, model)

    def _write_training_status(self, keep: Mapping[str, int]) -> None:
        """List the lessons and the kept models, with the keys that ML-Agents uses."""
        run, stored = self._run, self.checkpoints
        status: Json = {
            parameter: {"lesson_num": lesson}
            for parameter, lesson in stored[0].manifest.curriculum.get("lessons", {}).items()
        }
        for behavior in retention.behaviors_in(stored):
            recent = retention.recent_steps(stored, behavior, keep.get(behavior, 0))
            entries = [
                {
                    "steps": step,
                    "file_path": str(model_path(run, behavior, step)),
                    "reward": each.manifest.brains[behavior].reward,
                    "creation_time": each.manifest.time,
                    "auxillary_file_paths": [str(each.folder)],  # so spelled in ML-Agents
                }
                for step, each in reversed(recent.items())
            ]
            if entries:
                final = entries[-1] | {"file_path": str(model_path(run, behavior))}
                status.setdefault(behavior, {}).update(checkpoints=entries, final_checkpoint=final)
        status.setdefault("metadata", {}).update(stats_format_version=_STATUS_FORMAT)
        (run / LOGS).mkdir(exist_ok=True)
        write_atomically(run / LOGS / "training_status.json", json.dumps(status, indent=4).encode())


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _write_copy(path: Path, model: bytes) -> None:
    if not _has_content(path, model):
        write_atomically(path, model)
