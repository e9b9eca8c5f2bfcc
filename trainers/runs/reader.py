"""Reading a run of ours. Nothing writes or locks, so it may be in training."""

import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from trainers.errors import ModelError
from trainers.runs.checkpoints import (
    BehaviorState,
    Checkpoint,
    SavedBehavior,
    StoredCheckpoint,
    read_checkpoints,
)
from trainers.runs.metrics import BehaviorMetrics, read_metrics
from trainers.runs.names import CONFIGURATION, RECORD
from trainers.runs.record.run_json import (
    DamagedRecordError,
    Launch,
    RunRecord,
    Status,
    now,
    read_record,
)
from trainers.runs.store import ModelStore, Which
from trainers.settings.load import load_config
from trainers.settings.run import RunSettings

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
        settings = load_config(self.path / CONFIGURATION, quiet=True)
        results = self.path.parent.as_posix()
        return settings.changed("checkpoint_settings", run_id=self.id, results_dir=results)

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
        return ModelStore(self.path).steps

    @property
    def steps_reached(self) -> dict[str, int]:
        """The last saved step of each behavior that has trained."""
        behaviors = (each for launch in self.record.launches for each in launch.brains.items())
        return {name: own.saved_step for name, own in behaviors if own.settings is not None}

    @property
    def latest_behaviors(self) -> set[str]:
        """The behaviors of the latest launch, if known. Others may have been renamed since."""
        try:
            return set(self.record.latest.brains)
        except DamagedRecordError:
            return set()

    @property
    def metrics(self) -> Mapping[str, BehaviorMetrics]:
        """Each behavior's curves."""
        return read_metrics(self.path)

    def shapes(self, launch: Launch) -> dict[str, str]:
        """Describe each behavior's model in a launch, as in `{"Walker inputs": "8, 3x84x84"}`."""
        shapes: dict[str, str] = {}
        for name, own in launch.brains.items():
            inputs = format_shapes(each.model_shape for each in own.observations)
            shapes |= {f"{name} inputs": inputs, f"{name} actions": str(own.actions)}
        return shapes

    def checkpoint(self, which: Which = None) -> Checkpoint:
        """Read the newest good checkpoint, the one at a step, or each behavior's own "best"."""
        return self._store().load(which, whole=True)

    def policies(self, which: Which = None) -> Checkpoint:
        """Read a checkpoint to play or export. A "best" between checkpoints has only its policy."""
        return self._store().load(which, whole=False)

    def kept_models(self) -> list[StoredCheckpoint]:
        """List the checkpoints and the models kept between them, newest first."""
        return self._store().select("best")

    def behavior_state(self, behavior: str, step: int) -> BehaviorState:
        """Read one behavior as it was at a step of its own."""
        store = self._store()
        stored = [
            each
            for each in store.select(step)
            if behavior in each.manifest.brains and each.manifest.brains[behavior].step == step
        ]
        if not stored:
            raise ModelError(f"{self.path} keeps no checkpoint of {behavior!r} at step {step}.")
        return store.read(stored, lambda each: each.behavior_state(behavior))

    def models(self, which: Which = None) -> dict[str, Path]:
        """Locate the newest models, a step's or the best. A behavior never exported is left out."""
        return self._store().model_files(which)

    def _store(self) -> ModelStore:
        return ModelStore(self.path)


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


def format_shapes(shapes: Iterable[Sequence[int]]) -> str:
    """Write the shapes of a model's inputs, as in `8, 3x84x84`."""
    return ", ".join("x".join(map(str, shape)) for shape in shapes)
