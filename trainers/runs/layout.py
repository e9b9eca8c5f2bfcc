"""The files that ML-Agents users look for: the models and `training_status.json`.

They are copies made from the checkpoints, so moving one into a Unity project harms nothing.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from trainers.runs.checkpoints import Json, StoredCheckpoint
from trainers.runs.names import LOGS, behavior_folder
from trainers.runs.retention import behaviors_in, recent_steps
from trainers.runs.storage import PARTIAL, write_atomically

Which = int | Literal["best"] | None  # a step, each behavior's best, or the newest
_STATUS_FORMAT = "0.3.0"  # ML-Agents' own number for this file


def model_path(run: Path, behavior: str, which: Which = None) -> Path:
    """Locate `<Behavior>.onnx`, or `<Behavior>/<Behavior>-<which>.onnx`."""
    folder = behavior_folder(run, behavior)
    return run / f"{folder.name}.onnx" if which is None else folder / f"{folder.name}-{which}.onnx"


def has_content(path: Path, content: bytes) -> bool:
    """Return whether a file is there, with exactly this content."""
    return path.is_file() and path.read_bytes() == content


def write_model(path: Path, model: bytes) -> None:
    """Write a model, unless it is there already."""
    if not has_content(path, model):
        write_atomically(path, model)


def publish_models(
    run: Path, stored: Sequence[StoredCheckpoint], behavior: str, model: bytes, keep: int
) -> Path:
    """Write a behavior's newest model, and delete those of steps no longer kept."""
    folder = behavior_folder(run, behavior)
    folder.mkdir(exist_ok=True)
    latest = model_path(run, behavior)
    write_model(latest, model)
    write_model(model_path(run, behavior, stored[0].manifest.brains[behavior].step), model)
    steps = recent_steps(stored, behavior, keep)
    for path in list(folder.iterdir()):
        found = re.fullmatch(rf"{re.escape(folder.name)}-(\d+)\.onnx", path.name)
        if path.name.endswith(f".onnx{PARTIAL}") or (
            found and keep > 0 and int(found[1]) not in steps
        ):
            path.unlink()
    return latest


def write_training_status(
    run: Path, stored: Sequence[StoredCheckpoint], keep: Mapping[str, int]
) -> None:
    """List the lessons and the kept models, with the keys that ML-Agents uses."""
    status: Json = {
        parameter: {"lesson_num": lesson}
        for parameter, lesson in stored[0].manifest.curriculum.get("lessons", {}).items()
    }
    for behavior in behaviors_in(stored):
        recent = recent_steps(stored, behavior, keep.get(behavior, 0))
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
