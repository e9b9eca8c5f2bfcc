"""Reading a run, ours or `mlagents-learn`'s. Nothing writes or locks, so it may be in training."""

import contextlib
import difflib
import json
import math
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import psutil
from pydantic import BaseModel

from trainers.errors import ModelError, SettingsError
from trainers.runs.checkpoints import (
    BehaviorState,
    Checkpoint,
    Json,
    SavedBehavior,
    StoredCheckpoint,
    read_checkpoints,
)
from trainers.runs.metrics import BehaviorMetrics, read_metrics
from trainers.runs.names import CONFIGURATION, LOGS, RECORD, is_ml_agents_run, is_run
from trainers.runs.record.run_json import (
    DamagedRecordError,
    Game,
    Git,
    Launch,
    Process,
    RunRecord,
    Status,
    now,
    read_record,
)
from trainers.runs.store import ModelStore, Which
from trainers.settings.load import load_config
from trainers.settings.paths import typed_path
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
            inputs = _format_shapes(each.model_shape for each in own.observations)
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


class _MLAgentsCheckpoint(BaseModel):
    """An entry of `training_status.json`."""

    steps: int
    reward: float | None = None


@dataclass(frozen=True)
class MLAgentsRun(Run):
    """A folder of `mlagents-learn`, shown as ours are. Its `.pt` files are never opened."""

    @property
    def record(self) -> RunRecord:
        """A record of one launch, made from its config and its timers."""
        settings, facts = self.settings, self._log("timers.json").get("metadata", {})
        version = facts.get("mlagents_version", "")
        seconds = facts.get("start_time_seconds", self.path.stat().st_mtime)
        started = datetime.fromtimestamp(int(seconds), UTC)
        launch = Launch(
            status=self.status,
            started=started,
            updated=started,
            command=[],
            comment=f"mlagents-learn {version}".strip(),
            seed=settings.env_settings.seed,
            settings=settings.model_dump(mode="json"),
            git=Git(),
            game=Game(path=settings.env_settings.env_path),
            versions={"mlagents": version},
            hardware={},
            process=Process(host="", id=0, started=0),
        )
        return RunRecord(run_id=self.id, launches=[launch])

    @property
    def settings(self) -> RunSettings:
        """Its settings, or the defaults if only its models were kept."""
        return super().settings if (self.path / CONFIGURATION).exists() else RunSettings()

    @property
    def status(self) -> Status:
        """Finished if it has final models, which it writes whenever it ends in good order."""
        return "finished" if any(self.path.glob("*.onnx")) else "stopped"

    @property
    def brains(self) -> dict[str, SavedBehavior]:
        """Nothing, as its checkpoints are never read."""
        return {}

    @property
    def steps(self) -> dict[str, list[int]]:
        """The steps at which each behavior has a model, in rising order."""
        return {behavior: sorted(files) for behavior, files in self._numbered_models().items()}

    @property
    def steps_reached(self) -> dict[str, int]:
        """Each behavior's last saved step: from `training_status.json`, or else its models."""
        listed = {name: kept[-1].steps for name, kept in self._checkpoints().items() if kept}
        return {name: steps[-1] for name, steps in self.steps.items()} | listed

    @property
    def latest_behaviors(self) -> set[str]:
        """Those in its `configuration.yaml`, to which each launch adds the ones that it meets."""
        try:
            return set(self.settings.behaviors)
        except SettingsError:
            return set()

    @property
    def lessons(self) -> dict[str, int]:
        """Each parameter's last lesson."""
        status = self._log("training_status.json").items()
        return {name: own["lesson_num"] for name, own in status if "lesson_num" in own}

    @property
    def metrics(self) -> Mapping[str, BehaviorMetrics]:
        """Each behavior's curves, from its TensorBoard files."""
        from trainers.runs.event_file import read_curves  # our runs need not wait for TensorBoard

        folders = sorted({file.parent for file in self.path.glob("*/events.out.tfevents.*")})
        return {folder.name: read_curves(folder) for folder in folders}

    def shapes(self, launch: Launch) -> dict[str, str]:
        """Describe the newest models, since nothing else records the game's sensors."""
        import onnx  # our own runs need not wait for it
        from google.protobuf.message import DecodeError

        shapes = {}
        with contextlib.suppress(ModelError):  # it has none
            for behavior, path in self.models().items():
                with contextlib.suppress(DecodeError):  # such as a pointer file of Git LFS
                    graph = onnx.load_from_string(path.read_bytes()).graph
                    sizes = [
                        [dim.dim_value for dim in each.type.tensor_type.shape.dim[1:]]
                        for each in graph.input
                        if "obs" in each.name
                    ]
                    weights = sum(math.prod(x.dims) for x in graph.initializer if len(x.dims) > 1)
                    if sizes:
                        shapes[f"{behavior} inputs"] = _format_shapes(sizes)
                        shapes[f"{behavior} weights"] = f"{weights:,}"
        return shapes

    def models(self, which: Which = None) -> dict[str, Path]:
        """Locate the newest models, a step's, or those with the best recorded reward."""
        numbered = self._numbered_models()
        if isinstance(which, int):
            if found := {name: own[which] for name, own in numbered.items() if which in own}:
                return found
            raise ModelError(f"{self.path} has no model at step {which}. It keeps {self.steps}")
        # Its --force leaves an earlier run's files, and a killed launch no final model.
        models = {name: max(files.values(), key=_written) for name, files in numbered.items()}
        for path in sorted(self.path.glob("*.onnx")):
            if _written(models.get(path.stem, path))[0] <= _written(path)[0] + 1:
                models[path.stem] = path
        for name, kept in self._checkpoints().items() if which == "best" else ():
            files = numbered.get(name, {})
            if scored := [x for x in kept if x.steps in files and x.reward is not None]:
                models[name] = files[max(scored, key=lambda each: each.reward or 0).steps]
        if not models:
            raise ModelError(f"{self.path} holds no .onnx model, and .pt files are never read")
        return models

    def _store(self) -> ModelStore:
        raise ModelError(
            f"{self.path} was written by mlagents-learn, whose checkpoints are never read. "
            "Its .onnx files are ready for Unity, and --initialize-from trains on from them"
        )

    def _checkpoints(self) -> dict[str, list[_MLAgentsCheckpoint]]:
        """List each behavior's checkpoints, oldest first, leaving out what cannot be understood."""
        found = {}
        for name, own in self._log("training_status.json").items():
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                kept = [*own.get("checkpoints", []), *filter(None, [own.get("final_checkpoint")])]
                found[name] = list(map(_MLAgentsCheckpoint.model_validate, kept))
        return found

    def _numbered_models(self) -> dict[str, dict[int, Path]]:
        """Find each `<Behavior>/<Behavior>-<step>.onnx`, by behavior and step."""
        found: dict[str, dict[int, Path]] = {}
        for path in sorted(self.path.glob("*/*.onnx")):
            if step := re.fullmatch(rf"{re.escape(path.parent.name)}-(\d+)", path.stem):
                found.setdefault(path.parent.name, {})[int(step[1])] = path
        return found

    def _log(self, name: str) -> Json:
        with contextlib.suppress(OSError, ValueError):  # a killed run has none
            return dict(json.loads((self.path / LOGS / name).read_bytes()))
        return {}


def load_run(path: str | Path) -> Run:
    """Open the folder of a run for reading, such as `results/ppo`. It may be mlagents-learn's."""
    path = typed_path(path)
    named = path.resolve() if path.name in ("", "..") else path
    if is_ml_agents_run(path):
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


def ml_agents_reward(model: Path) -> float | None:
    """Return the reward that `mlagents-learn` recorded with a model that is still in its run."""
    if step := re.fullmatch(rf"{re.escape(model.parent.name)}-(\d+)", model.stem):
        kept = MLAgentsRun(model.parent.parent)._checkpoints().get(model.parent.name, [])
        return next((each.reward for each in kept if each.steps == int(step[1])), None)
    kept = MLAgentsRun(model.parent)._checkpoints().get(model.stem, [])
    return kept[-1].reward if kept else None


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


def _format_shapes(shapes: Iterable[Sequence[int]]) -> str:
    """Write the shapes of a model's inputs, as in `8, 3x84x84`."""
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


def _written(model: Path) -> tuple[int, int]:
    """Order models by the minute of writing, which copying a folder blurs, and then by step."""
    step = model.stem.rpartition("-")[2]
    return int(model.stat().st_mtime // 60), int(step) if step.isdecimal() else 0
