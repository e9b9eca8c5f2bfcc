"""Reading a run of `mlagents-learn`: its settings, its models and its curves."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from trainers.errors import ModelError, SettingsError
from trainers.runs.checkpoints import (
    Json,
    SavedBehavior,
)
from trainers.runs.metrics import (
    PERCENTILES,
    BehaviorMetrics,
    LessonRow,
    Point,
    RewardsRow,
    extend,
)
from trainers.runs.names import CONFIGURATION, LOGS
from trainers.runs.reader import Run, format_shapes
from trainers.runs.record.run_json import (
    Game,
    Git,
    Launch,
    Process,
    RunRecord,
    Status,
)
from trainers.runs.store import ModelStore, Which
from trainers.settings.run import RunSettings

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary

_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
_LESSON = "Environment/Lesson Number/"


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
        folders = sorted({file.parent for file in self.path.glob("*/events.out.tfevents.*")})
        return {folder.name: _read_curves(folder) for folder in folders}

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
                        shapes[f"{behavior} inputs"] = format_shapes(sizes)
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


def ml_agents_reward(model: Path) -> float | None:
    """Return the reward that `mlagents-learn` recorded with a model that is still in its run."""
    if step := re.fullmatch(rf"{re.escape(model.parent.name)}-(\d+)", model.stem):
        kept = MLAgentsRun(model.parent.parent)._checkpoints().get(model.parent.name, [])
        return next((each.reward for each in kept if each.steps == int(step[1])), None)
    kept = MLAgentsRun(model.parent)._checkpoints().get(model.stem, [])
    return kept[-1].reward if kept else None


def _written(model: Path) -> tuple[int, int]:
    """Order models by the minute of writing, which copying a folder blurs, and then by step."""
    step = model.stem.rpartition("-")[2]
    return int(model.stat().st_mtime // 60), int(step) if step.isdecimal() else 0


def _read_curves(folder: Path) -> BehaviorMetrics:
    """Read a behavior's curves as `mlagents-learn` wrote them. Pauses do not count as seconds."""
    from trainers.runs.event_file import read_events  # our runs need not wait for TensorBoard

    curves, earlier = BehaviorMetrics(), 0.0
    summaries: dict[int, tuple[float, dict[str, Summary.Value]]] = {}
    for file in sorted(folder.glob("events.out.tfevents.*")):
        start = seconds = None
        for event, _ in read_events(file):
            start = start or event.wall_time
            seconds = earlier + event.wall_time - start
            if values := {v.tag: v for v in event.summary.value if not v.HasField("tensor")}:
                summaries[event.step] = seconds, summaries.get(event.step, (0, {}))[1] | values
        earlier = seconds or earlier
    for step, (seconds, values) in sorted(summaries.items()):
        where: Json = {"behavior": folder.name, "step": step, "seconds": seconds}
        for tag, value in values.items():
            if value.HasField("simple_value") and math.isfinite(value.simple_value):
                points, reading = curves.scalars.setdefault(tag, []), value.simple_value
                if tag.startswith(_LESSON) and points and int(reading) != int(points[-1].value):
                    change: Json = {"parameter": tag.removeprefix(_LESSON), "lesson": int(reading)}
                    curves.lessons.append(LessonRow(**where, **change, explanation=""))
                extend(points, Point(step, seconds, reading))
        if _REWARD in values and math.isfinite((rewards := _rewards(values))["mean"]):
            curves.rewards.append(RewardsRow(**where, **rewards))
    return curves


def _rewards(values: Mapping[str, "Summary.Value"]) -> Json:
    """Describe a summary's episodes. As in our runs, the group's reward counts too."""
    group = values[_GROUP_REWARD].simple_value if _GROUP_REWARD in values else 0.0
    mean, episodes, std = values[_REWARD].simple_value, 1, 0.0
    ranks = np.full(len(PERCENTILES), mean)
    if (value := values.get(f"{_REWARD}_hist")) and (histogram := value.histo).num:
        episodes = int(histogram.num)
        std = max(histogram.sum_squares / episodes - mean**2, 0) ** 0.5
        shares = 100 * np.cumsum(histogram.bucket) / episodes
        limits = np.clip(histogram.bucket_limit, histogram.min, histogram.max)
        ranks = limits[np.searchsorted(shares, PERCENTILES)]
    percentiles = dict(zip(PERCENTILES, (ranks + group).tolist(), strict=True))
    return {"episodes": episodes, "mean": mean + group, "std": std, "percentiles": percentiles}
