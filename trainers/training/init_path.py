"""Finding the saved behavior or the model file that a new run starts from."""

import re
from pathlib import Path
from typing import NamedTuple

from trainers.errors import ModelError
from trainers.runs.checkpoints import BehaviorState
from trainers.runs.names import behavior_folder, file_name, is_ml_agents_run, is_run
from trainers.runs.run import load_run
from trainers.settings.run import CheckpointSettings


class InitialWeights(NamedTuple):
    """A behavior to take weights from."""

    state: BehaviorState
    description: str


def initial_run(start: CheckpointSettings) -> Path | None:
    """Find the run that `initialize_from` names, by its id or its folder, or its model file."""
    if start.initialize_from is None:
        return None
    by_id, by_path = (
        Path(start.results_dir, file_name(start.initialize_from)),
        Path(start.initialize_from),
    )
    folder = by_path if by_path.is_dir() and not by_id.is_dir() else by_id
    if by_path.suffix.lower() in (".onnx", ".pt") and not folder.is_dir():
        return _model_file(by_path)
    return load_run(folder).path


def find_origin(
    behavior: str, init_path: str | None, run: Path | None
) -> InitialWeights | Path | None:
    """Return the saved behavior or the model file to start from, or None if `run` lacks it.

    `init_path` is a model file, a run's folder, or any behavior's folder in one. A bare file name
    is looked up in `run`.
    """
    if init_path is None:
        if run is None:
            return None
        if run.is_file():
            return _origin_at(behavior, run)
        if not is_run(run):
            return load_run(run).models().get(behavior)
        state = load_run(run).checkpoint().brains.get(behavior)
        return InitialWeights(state, f"{run} at step {state.step:,}") if state else None
    path = Path(init_path)
    if run and run.is_dir() and len(path.parts) == 1 and not path.is_dir():
        inside = behavior_folder(run, behavior) / path
        path = path if path.is_file() and not inside.exists() else inside
    if not path.exists():
        raise ModelError(f"The init_path of {behavior!r}, {path}, does not exist.")
    return _origin_at(behavior, path)


def _origin_at(behavior: str, path: Path) -> InitialWeights | Path:
    if not (folder := next((each for each in (path, *path.parents) if is_run(each)), None)):
        return _model_outside_a_run(behavior, path)
    inside = path.relative_to(folder).parts
    mark = re.search(r"-(\d+|best)\.onnx$", path.name) if len(inside) > 1 else None
    source = load_run(folder)
    states = source.policies("best" if mark and mark[1] == "best" else None).brains
    wanted = inside[0].removesuffix(".onnx") if inside else behavior_folder(folder, behavior).name
    for name, state in states.items():
        if behavior_folder(folder, name).name == wanted or (not inside and len(states) == 1):
            if mark and mark[1] not in ("best", str(state.step)):
                state = source.behavior_state(name, int(mark[1]))
            return InitialWeights(state, f"{name!r} of {folder} at step {state.step:,}")
    if path.suffix.lower() == ".onnx":  # such as an exported level
        return path
    raise ModelError(
        f"The init_path of {behavior!r}, {path}, names no behavior. "
        f"That run has {', '.join(map(repr, states))}."
    )


def _model_outside_a_run(behavior: str, path: Path) -> Path:
    if not path.is_dir():
        return _model_file(path)
    whole_run = is_ml_agents_run(path)
    if not (whole_run or is_ml_agents_run(path.parent)):
        raise ModelError(f"The init_path of {behavior!r}, {path}, is neither a run nor a model.")
    models = load_run(path if whole_run else path.parent).models()
    wanted = (next(iter(models)) if len(models) == 1 else behavior) if whole_run else path.name
    if wanted not in models:
        raise ModelError(f"{path} has no model of {wanted!r}, but of {list(models)}.")
    return models[wanted]


def _model_file(path: Path) -> Path:
    """Return a model's path. For a `.pt` file, which is never read, that is the one beside it."""
    model = path.with_suffix(".onnx") if path.suffix.lower() == ".pt" else path
    if path.name == "checkpoint.pt" and is_ml_agents_run(path.parent.parent):
        return _model_outside_a_run(path.parent.name, path.parent)
    if not model.is_file():
        why = f" {path.name} is a PyTorch checkpoint, which is never read." * (model != path)
        raise ModelError(f"There is no model {model}.{why}")
    return model
