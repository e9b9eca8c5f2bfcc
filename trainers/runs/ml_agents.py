"""Reading a folder that `mlagents-learn` left. Nothing here writes, or opens a `.pt` file."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from trainers.errors import ModelError
from trainers.runs.checkpoints import Json
from trainers.runs.metrics import PERCENTILES, BehaviorMetrics, LessonRow, Point, RewardsRow, extend
from trainers.runs.names import LOGS
from trainers.runs.record.run_json import Game, Git, Launch, Process, RunRecord, Status
from trainers.runs.store import Which
from trainers.settings.run import RunSettings

_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
_LESSON = "Environment/Lesson Number/"


class _Checkpoint(BaseModel):
    """An entry of `training_status.json`."""

    steps: int
    reward: float | None = None


def read_record(run: Path, settings: RunSettings, status: Status) -> RunRecord:
    """Make a record of one launch, from the run's config and its timers."""
    facts = _log(run, "timers.json").get("metadata", {})
    version = facts.get("mlagents_version", "")
    seconds = facts.get("start_time_seconds", run.stat().st_mtime)
    started = datetime.fromtimestamp(int(seconds), UTC)
    launch = Launch(
        status=status,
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
    return RunRecord(run_id=run.name, launches=[launch])


def read_lessons(run: Path) -> dict[str, int]:
    """Return each parameter's last lesson."""
    status = _log(run, "training_status.json").items()
    return {name: own["lesson_num"] for name, own in status if "lesson_num" in own}


def read_curves(run: Path) -> dict[str, BehaviorMetrics]:
    """Read each behavior's curves from its TensorBoard files."""
    folders = sorted({file.parent for file in run.glob("*/events.out.tfevents.*")})
    return {folder.name: _read_curves(folder) for folder in folders}


def model_steps(run: Path) -> dict[str, list[int]]:
    """Return the steps at which each behavior has a model, in rising order."""
    return {behavior: sorted(files) for behavior, files in _numbered(run).items()}


def model_files(run: Path, which: Which) -> dict[str, Path]:
    """Locate the newest models, a step's, or those with the best recorded reward."""
    numbered = _numbered(run)
    if isinstance(which, int):
        if found := {name: files[which] for name, files in numbered.items() if which in files}:
            return found
        raise ModelError(f"{run} has no model at step {which}. It keeps {model_steps(run)}")
    # Its --force leaves an earlier run's files, and a killed launch no final model.
    models = {name: max(files.values(), key=_written) for name, files in numbered.items()}
    for path in sorted(run.glob("*.onnx")):
        if _written(models.get(path.stem, path))[0] <= _written(path)[0] + 1:
            models[path.stem] = path
    for name, kept in _checkpoints(run).items() if which == "best" else ():
        files = numbered.get(name, {})
        if scored := [x for x in kept if x.steps in files and x.reward is not None]:
            models[name] = files[max(scored, key=lambda each: each.reward or 0).steps]
    if not models:
        raise ModelError(f"{run} holds no .onnx model, and .pt files are never read")
    return models


def model_reward(model: Path) -> float | None:
    """Return the reward that was recorded with a model, if the file lies in its run."""
    if step := re.fullmatch(rf"{re.escape(model.parent.name)}-(\d+)", model.stem):
        kept = _checkpoints(model.parent.parent).get(model.parent.name, [])
        return next((each.reward for each in kept if each.steps == int(step[1])), None)
    kept = _checkpoints(model.parent).get(model.stem, [])
    return kept[-1].reward if kept else None


def steps_reached(run: Path) -> dict[str, int]:
    """Return each behavior's last saved step: from `training_status.json`, or else its models."""
    by_model = {name: max(files) for name, files in _numbered(run).items()}
    return by_model | {name: kept[-1].steps for name, kept in _checkpoints(run).items() if kept}


def model_shapes(run: Path) -> dict[str, str]:
    """Describe the newest models, which are all that tells of the game's sensors and actions."""
    import onnx  # our own runs need not wait for it
    from google.protobuf.message import DecodeError

    shapes = {}
    with contextlib.suppress(ModelError):  # it has none
        for behavior, path in model_files(run, None).items():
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


def format_shapes(shapes: Iterable[Sequence[int]]) -> str:
    """Write the shapes of a model's inputs, as in `8, 3x84x84`."""
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


def _checkpoints(run: Path) -> dict[str, list[_Checkpoint]]:
    """List each behavior's checkpoints, oldest first, leaving out what cannot be understood."""
    found = {}
    for name, own in _log(run, "training_status.json").items():
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            entries = [*own.get("checkpoints", []), *filter(None, [own.get("final_checkpoint")])]
            found[name] = list(map(_Checkpoint.model_validate, entries))
    return found


def _numbered(run: Path) -> dict[str, dict[int, Path]]:
    found: dict[str, dict[int, Path]] = {}
    for path in sorted(run.glob("*/*.onnx")):
        if step := re.fullmatch(rf"{re.escape(path.parent.name)}-(\d+)", path.stem):
            found.setdefault(path.parent.name, {})[int(step[1])] = path
    return found


def _log(run: Path, name: str) -> Json:
    with contextlib.suppress(OSError, ValueError):  # a killed run has none
        return dict(json.loads((run / LOGS / name).read_bytes()))
    return {}


def _written(model: Path) -> tuple[int, int]:
    """Order models by the minute of writing, which copying a folder blurs, and then by step."""
    step = model.stem.rpartition("-")[2]
    return int(model.stat().st_mtime // 60), int(step) if step.isdecimal() else 0


def _read_curves(folder: Path) -> BehaviorMetrics:
    """Read each summary. Seconds count only while a launch was running."""
    from trainers.runs.event_file import read_events  # our own runs need not wait for TensorBoard

    curves, earlier = BehaviorMetrics(), 0.0
    summaries: dict[int, tuple[float, dict[str, Any]]] = {}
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


def _rewards(values: Mapping[str, Any]) -> Json:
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
