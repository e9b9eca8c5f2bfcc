"""Reading a run. Nothing here writes or locks, so it is safe on a run in training."""

import difflib
import logging
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil

from trainers.errors import ModelError
from trainers.runs.checkpoints import (
    BehaviorState,
    Checkpoint,
    DamagedCheckpointError,
    SavedBehavior,
    StoredCheckpoint,
    read_checkpoints,
    warn_skipped,
)
from trainers.runs.layout import Which, has_content, model_path
from trainers.runs.metrics import BehaviorMetrics, read_metrics
from trainers.runs.names import CONFIGURATION, MODELS, RECORD, is_ml_agents_run, is_run
from trainers.runs.record.run_json import Launch, RunRecord, Status, now, read_record
from trainers.runs.retention import behaviors_in, best_first, newest_first, with_model
from trainers.settings.load import load_settings
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)

T = TypeVar("T")
_CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True)
class Run:
    """A run's folder. Each property reads the disk again, so it follows a live run."""

    path: Path

    @property
    def id(self) -> str:
        """The `--run-id` that names this folder."""
        return self.path.name

    @property
    def record(self) -> RunRecord:
        """The content of `run.json`."""
        return read_record(self.path)

    @property
    def settings(self) -> RunSettings:
        """The settings of the latest launch, pointed at where the run is now."""
        settings = load_settings(self.path / CONFIGURATION, quiet=True)
        here = settings.checkpoint_settings.model_copy(
            update={"run_id": self.id, "results_dir": self.path.parent.as_posix()}
        )
        return settings.model_copy(update={"checkpoint_settings": here})

    @property
    def status(self) -> Status:
        """Whether the run is running, finished, stopped, failed or killed."""
        if not (self.path / RECORD).exists():
            return "killed"  # between making the folder and writing the record
        launch = self.record.latest
        return "killed" if launch.status == "running" and not _is_alive(launch) else launch.status

    @property
    def brains(self) -> dict[str, SavedBehavior]:
        """Each behavior's `step`, `reward` and `spec` at the last save, reading no weights."""
        stored = read_checkpoints(self.path)
        return stored[0].manifest.brains if stored else {}

    @property
    def steps(self) -> dict[str, list[int]]:
        """The steps at which each behavior is kept, in rising order."""
        return _kept_steps(read_checkpoints(self.path))

    @property
    def metrics(self) -> Mapping[str, BehaviorMetrics]:
        """Each behavior's curves."""
        return read_metrics(self.path)

    def checkpoint(self, which: Which = None) -> Checkpoint:
        """Read the newest good checkpoint, the one at a step, or each behavior's own "best"."""
        if which != "best":
            return self._first_good(self._stored(which), StoredCheckpoint.load)
        return self._best(self._stored(which))

    def best_models(self) -> Checkpoint:
        """Read each behavior's best model. One between checkpoints has only its policy."""
        return self._best(self.kept_models())

    def policies(self, which: Which = None) -> Checkpoint:
        """Read a checkpoint to play or export, for which the "best" may lie between checkpoints."""
        return self.best_models() if which == "best" else self.checkpoint(which)

    def kept_models(self) -> list[StoredCheckpoint]:
        """List the checkpoints and the models kept between them, newest first."""
        models = read_checkpoints(self.path, MODELS)
        return newest_first(read_checkpoints(self.path), models) if models else self._stored(None)

    def behavior_state(self, behavior: str, step: int) -> BehaviorState:
        """Read one behavior as it was at a step of its own."""
        stored = [
            each
            for each in self._stored(step)
            if behavior in each.manifest.brains and each.manifest.brains[behavior].step == step
        ]
        if not stored:
            raise ModelError(f"{self.path} keeps no checkpoint of {behavior!r} at step {step}.")
        return self._first_good(stored, partial(StoredCheckpoint.behavior_state, behavior=behavior))

    def models(self, which: Which = None) -> dict[str, Path]:
        """Locate the newest models, a step's or the best. A behavior never exported is left out."""
        stored = self.kept_models() if which == "best" else self._stored(which)
        models = {}
        for behavior in behaviors_in(stored):
            ranked = (best_first if which == "best" else with_model)(stored, behavior)
            if not ranked:
                continue
            if which is None and ranked[0] is not stored[0]:
                step = ranked[0].manifest.brains[behavior].step
                logger.warning(
                    "The newest model of %r is from an earlier step, %d.", behavior, step
                )
            models[behavior] = self._first_good(ranked, partial(self._model, behavior, which))
        return models

    def _best(self, stored: Sequence[StoredCheckpoint]) -> Checkpoint:
        brains: dict[str, BehaviorState] = {}
        for behavior in behaviors_in(stored):
            holding = [each for each in stored if behavior in each.manifest.brains]
            brains[behavior] = self._first_good(
                best_first(stored, behavior) or holding,
                partial(StoredCheckpoint.behavior_state, behavior=behavior),
            )
        return Checkpoint(brains, stored[0].manifest.curriculum)

    def _model(self, behavior: str, which: Which, stored: StoredCheckpoint) -> Path:
        """Prefer the copy that users know, if it is still this checkpoint's model."""
        content = stored.model(behavior) or b""
        step = stored.manifest.brains[behavior].step
        copy = model_path(self.path, behavior, step if isinstance(which, int) else which)
        return copy if has_content(copy, content) else stored.model_path(behavior)

    def _stored(self, which: Which) -> list[StoredCheckpoint]:
        stored = read_checkpoints(self.path)
        if not stored:
            raise ModelError(f"{self.path} has no checkpoint that can be read")
        if which is None or which == "best":
            return stored
        at_step = [
            each
            for each in stored
            if any(saved.step == which for saved in each.manifest.brains.values())
        ]
        if not at_step:
            kept = "; ".join(
                f"{behavior!r} at {', '.join(map(str, steps))}"
                for behavior, steps in _kept_steps(stored).items()
            )
            raise ModelError(f"{self.path} has no checkpoint at step {which!r}. It keeps {kept}")
        return at_step

    def _first_good(
        self, candidates: Sequence[StoredCheckpoint], read: Callable[[StoredCheckpoint], T]
    ) -> T:
        for candidate in candidates:
            try:
                return read(candidate)
            except DamagedCheckpointError as error:
                if candidate.folder.exists():  # or else a live run has just pruned it
                    warn_skipped(error)
        raise ModelError(f"Every such checkpoint of {self.path} is damaged, or was just pruned")


def load_run(path: str | Path) -> Run:
    """Open the folder of a run for reading, such as `results/ppo`. It may be mlagents-learn's."""
    path = typed_path(path)
    named = path.resolve() if path.name in ("", "..") else path
    if is_ml_agents_run(path):
        from trainers.runs.ml_agents import MLAgentsRun  # a subclass, which needs TensorBoard

        return MLAgentsRun(named)
    if not is_run(path):
        raise ModelError(missing_run(path))
    return Run(named)


def list_runs(results_dir: str | Path) -> list[Run]:
    """Find the runs in a results folder, by name. Other programs' folders are left out."""
    return [Run(path) for path in sorted(typed_path(results_dir).glob("*")) if is_run(path)]


def missing_run(path: Path) -> str:
    """Say why a path is not a run, and which runs nearby might be meant."""
    names = [run.id for run in list_runs(path.parent)]
    nearest = difflib.get_close_matches(path.name, names, n=5, cutoff=0)
    return f"There is no run in {path}" + (f". Runs beside it: {', '.join(nearest)}" * bool(names))


def _kept_steps(stored: Sequence[StoredCheckpoint]) -> dict[str, list[int]]:
    steps: dict[str, set[int]] = {}
    for each in stored:
        for behavior, saved in each.manifest.brains.items():
            steps.setdefault(behavior, set()).add(saved.step)
    return {behavior: sorted(kept) for behavior, kept in steps.items()}


def _is_alive(launch: Launch) -> bool:
    if launch.process.host != socket.gethostname():
        # Its process is out of sight, but a live trainer updates the record at every save.
        timer = float(launch.settings["checkpoint_settings"]["checkpoint_seconds"])
        return (now() - launch.updated).total_seconds() < 2 * timer + _CLOCK_SLACK_SECONDS
    try:
        process = psutil.Process(launch.process.id)
        same = abs(process.create_time() - launch.process.started) < _CLOCK_SLACK_SECONDS
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
