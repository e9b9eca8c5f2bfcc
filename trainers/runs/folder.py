"""The folder of a run in training: locking, resuming or replacing it, and saving into it."""

import contextlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from trainers.errors import GameError, ModelError, OutputError
from trainers.errors.advice import ONLY_AT_THE_START
from trainers.events import Saved
from trainers.runs import checkpoints
from trainers.runs.checkpoints import Checkpoint, StoredCheckpoint
from trainers.runs.names import (
    CHECKPOINTS,
    CONFIGURATION,
    LOGS,
    METRICS,
    RECORD,
    SOURCES,
    is_run,
    run_path,
)
from trainers.runs.record.masking import PRIVATE_LOGS
from trainers.runs.record.run_json import DamagedRecordError, read_record
from trainers.runs.retention import best_first
from trainers.runs.run import missing_run
from trainers.runs.storage import (
    already_taken,
    locked,
    move_aside,
    private_path,
    rename,
    suggest_another_id,
)
from trainers.runs.store import ModelStore, NothingIntactError
from trainers.settings.run import RunSettings
from trainers.settings.secrets import SECRETS, SECRETS_FILE

logger = logging.getLogger(__name__)

# All that a start writes before its first checkpoint. Any other file is the user's.
_OURS = re.compile(
    "|".join(map(re.escape, (RECORD, CONFIGURATION, SECRETS_FILE, f"{SECRETS}/.gitignore")))
    + rf"|({SOURCES}|{SECRETS})/\d+/({re.escape(CONFIGURATION)}|changes\.diff|(files|untracked)/.+)"
    + rf"|({LOGS}|{PRIVATE_LOGS})/(launch-\d+/)?Player-\d+(-prev)?\.log"
    + rf"|{re.escape(METRICS)}|[^/]+/events\.out\.tfevents\.\d+\.brainyard"
)


class RunFolder:
    """A run's folder, locked against other trainers for the length of a `with` block.

    A start in which no behavior ever appears costs nothing: the next start may take its place,
    and a run that `force` moved aside for it is put back.
    """

    def __init__(self, settings: RunSettings) -> None:
        self.path = run_path(settings)
        self.log_dir = self.path / LOGS
        self.restored: Checkpoint | None = None
        self._settings = settings.checkpoint_settings
        self._lock = contextlib.ExitStack()
        # Present while the folder is being swapped, when a kill would leave none at all.
        self._moving = private_path(self.path, "moving")
        self._store = ModelStore(self.path)
        self._keeping_failed = False
        self._replaced: Path | None = None
        self._launches = 0  # before this one, if it is a resume

    def __enter__(self) -> Self:
        self._refuse_foreign()
        if self._settings.resume and not self.path.is_dir() and not self._moving.exists():
            raise OutputError(f"Cannot resume. {missing_run(self.path)}")
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(locked(self.path, "trainer"))
                if self._settings.resume:
                    self._resume()
                else:
                    self._prepare_new_run()
                (self.path / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
                self.log_dir.mkdir(parents=True, exist_ok=True)
                self._moving.unlink(missing_ok=True)
                self._lock = stack.pop_all()
        except OSError as error:
            raise OutputError(f"Cannot use {self.path} for the run: {error}") from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._replaced and not _has_begun(self.path):
                self._restore_replaced(self._replaced)
            elif self._launches and self._launches == _count_launches(self.path):
                # A resume that never began leaves no trace, but for logs of a game's fault.
                explains = isinstance(error, GameError) and any(self.log_dir.iterdir())
                if not explains:
                    _delete_own_files(self.path, self.log_dir)
        except OSError as failure:
            logger.warning("Could not clean up %s: %s", self.path, failure)
        finally:
            self._lock.close()

    def save(self, checkpoint: Checkpoint, keep: Mapping[str, int]) -> Saved:
        """Commit a checkpoint, write its .onnx files, and prune to `keep` steps for each behavior.

        Raises `OutputError` if the checkpoint was not committed. Any later failure is a warning.
        """
        try:
            self._store.add_checkpoint(checkpoint)
        except OSError as error:
            raise OutputError(
                f"Cannot save a checkpoint in {self.path}: {error.strerror or error}. "
                "Earlier checkpoints and models are intact; once that is fixed, "
                "continue with --resume"
            ).suggest("To continue", "--resume", without=ONLY_AT_THE_START) from error
        try:
            self._store.prune(keep)
        except OSError as error:
            logger.warning("The checkpoint is saved, but cleaning up after it failed: %s", error)
        models = {}
        for behavior, state in checkpoint.brains.items():
            if state.model is None:
                logger.warning(
                    "%r is saved at step %d without a model, since exporting failed. "
                    "Its earlier models are intact.",
                    behavior,
                    state.step,
                )
            else:
                models[behavior] = self._publish(behavior, state.model, keep.get(behavior, 0))
        return Saved({name: state.step for name, state in checkpoint.brains.items()}, models)

    def best_model(self, behavior: str) -> StoredCheckpoint | None:
        """Return a behavior's best model so far, if it has any."""
        return next(iter(best_first(self._store.kept, behavior)), None)

    def keep_model(self, checkpoint: Checkpoint) -> None:
        """Keep one behavior's model. Training matters more, so this cannot fail."""
        try:
            self._store.add_model(checkpoint)
        except OSError as error:
            if not self._keeping_failed:
                logger.warning("Could not keep a model between checkpoints: %s", error)
            self._keeping_failed = True

    def _publish(self, behavior: str, model: bytes, keep: int) -> Path:
        try:
            return self._store.publish(behavior, model, keep)
        except OSError as error:
            inside = self._store.checkpoints[0].model_path(behavior)
            logger.warning(
                "Could not write the .onnx file of %r (%s). Earlier models are intact, "
                "and the newest is %s",
                behavior,
                error,
                inside,
            )
            return inside

    def _refuse_foreign(self) -> None:
        if not self.path.exists() or is_run(self.path):
            return
        if self.path.is_file() or any(self.path.iterdir()):
            foreign = OutputError(
                f"{self.path} was written by mlagents-learn or another program, so Brainyard "
                "will not resume, replace or change it. Choose another --run-id, or move it away"
            )
            raise suggest_another_id(foreign, self.path)

    def _resume(self) -> None:
        self._launches = _count_launches(self.path)
        if self._launches:  # the players of each launch keep their logs
            self.log_dir /= f"launch-{self._launches + 1}"
        with contextlib.suppress(NothingIntactError):
            self.restored = self._store.read(self._store.checkpoints, StoredCheckpoint.load)
            steps = (f"{name!r} at step {b.step:,}" for name, b in self.restored.brains.items())
            logger.info("Resuming %s: %s", self.path, ", ".join(steps))
            return
        if _has_saved(self.path):
            lost = ModelError(
                f"Cannot resume {self.path}: every checkpoint is damaged or missing. "
                "Restore them from a backup, or start again with --force or another --run-id"
            )
            raise suggest_another_id(lost, self.path)
        logger.warning("%s has no checkpoint yet, so training starts at step 0.", self.path)

    def _prepare_new_run(self) -> None:
        if not self.path.exists():
            return
        if not _has_begun(self.path):
            _set_aside_failed_start(self.path)
        elif self._settings.force:
            self._moving.touch()
            self._replaced = move_aside(self.path, "replaced")
            logger.info("Moved the earlier run to %s", self._replaced)
        else:
            raise already_taken(self.path, "run", ONLY_AT_THE_START)

    def _restore_replaced(self, replaced: Path) -> None:
        failed_start = _set_aside_failed_start(self.path)
        self._moving.touch()
        with contextlib.suppress(OSError):  # it holds a user's files
            (self.path / CHECKPOINTS).rmdir()
            self.path.rmdir()
        if self.path.exists():
            aside = move_aside(self.path, "failed")
            logger.warning("The files added meanwhile have moved to %s", aside)
        rename(replaced, self.path)
        self._moving.unlink()
        logger.warning("Training never began, so the earlier run is back in %s", self.path)
        if any(failed_start.glob(f"{LOGS}/*")):
            logger.warning("This attempt's logs have moved to %s", failed_start / LOGS)


def _count_launches(run: Path) -> int:
    try:
        return len(read_record(run).launches)
    except DamagedRecordError:
        return 0


def _has_saved(run: Path) -> bool:
    return bool(checkpoints.checkpoint_folders(run)) or any(run.glob("*.onnx"))


def _has_begun(run: Path) -> bool:
    """Return whether a behavior ever appeared in a run. When in doubt, one did."""
    if _has_saved(run):
        return True
    if not (run / RECORD).exists():
        return False
    try:
        return any(launch.brains for launch in read_record(run).launches)
    except (DamagedRecordError, ModelError):
        return True


def _set_aside_failed_start(folder: Path) -> Path:
    """Move out what a failed start wrote, and return where to. Only the latest one's is kept."""
    target = private_path(folder, "failed-start")
    _delete_own_files(target, target)
    for file in _own_files(folder):
        moved = target / file.relative_to(folder)
        moved.parent.mkdir(parents=True, exist_ok=True)
        rename(file, moved)
        if "tfevents" in file.name:
            _remove_if_empty(file.parent)
    for name in (SOURCES, LOGS, SECRETS):
        _remove_if_empty(folder / name)
    return target


def _delete_own_files(folder: Path, part: Path) -> None:
    """Delete what a failed start wrote in one part of a run's folder."""
    for file in _own_files(folder):
        if file.is_relative_to(part):
            file.unlink()
    _remove_if_empty(part)


def _own_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [file for file in files if _OURS.fullmatch(file.relative_to(folder).as_posix())]


def _remove_if_empty(folder: Path) -> None:
    for path in sorted([folder, *folder.rglob("*")], reverse=True):
        with contextlib.suppress(OSError):  # a file, or a folder that holds one
            path.rmdir()
