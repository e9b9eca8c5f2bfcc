"""The saved behaviors that a run resumes or starts from, and whether they still fit."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from trainers.errors import ChangedNetworkError, ModelError
from trainers.networks.transfer import SENSOR, Transfer
from trainers.plugins import TrainerPlugin
from trainers.runs.names import brain_folder, file_name, is_ml_agents_run, is_run
from trainers.runs.run import load_run
from trainers.runs.state import BrainState, Json
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.settings.run import CheckpointSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

# What an older checkpoint means by leaving these out.
_OLDEST: Json = {"trainer_type": "ppo", "critic_only": [], "critic": "plain"}
_START_AFRESH = "To keep the weights that still fit, start a new run with --initialize-from."


class Initial(NamedTuple):
    """A behavior to take weights from."""

    state: BrainState
    description: str


def describe_network(spec: BehaviorSpec, settings: BehaviorSettings) -> Json:
    """List the settings without which this behavior's weights would mean something else."""
    return settings.network_settings.describe(spec) | {
        "shared_critic": getattr(settings.hyperparameters, "shared_critic", False),
        "trainer_type": settings.trainer_type,
        "critic": "distributional" if settings.auto and settings.trainer_type == "sac" else "plain",
    }


def warn_of_new_critic(behavior: str, saved: BrainState, settings: BehaviorSettings) -> None:
    """Warn if `auto` was turned on or off, as its critic predicts returns in another unit."""
    if bool(saved.values.get("auto")) != settings.auto:
        state = "on" if settings.auto else "off"
        logger.warning("%s: auto is now %s, so its critic has to learn again.", behavior, state)


def described_policy(saved: BrainState) -> tuple[NetworkSettings, bool]:
    """Return the settings of a saved policy, and whether it is squashed. It imports no plug-in."""
    network = _OLDEST | saved.values["network"]
    built_in = TrainerPlugin.built_ins().get(network["trainer_type"])
    squashed = built_in.squashes_actions if built_in else saved.values["squashed"]
    return NetworkSettings.from_description(network), squashed


def changes(saved: BrainState, spec: BehaviorSpec, settings: BehaviorSettings) -> list[str]:
    """Describe each setting in which a saved network differs from the one that would be built."""
    was, now = _OLDEST | saved.values["network"], describe_network(spec, settings)
    changed = [key for key in was if key in now and was[key] != now[key]]
    return [f"{key} was {was[key]} and is now {now[key]}" for key in changed]


def describe_transfer(result: Transfer, spec: BehaviorSpec) -> str:
    """Say which parts of a network did not keep all their weights, by sensor and by role."""

    def part(array: str) -> str:
        sensor = SENSOR.search(array)
        if sensor and int(sensor[1]) < len(spec.observations):
            name = spec.observations[int(sensor[1])].name
            return f"the sensor {name!r}" if name else f"sensor {sensor[1]}"
        if not array.startswith("actor/"):
            return "the critic"
        return "the actions" if "/head/" in array else "the policy's hidden layers"

    def parts(arrays: list[str]) -> str:
        return f"the weights for {', '.join(dict.fromkeys(map(part, arrays)))}"

    clauses = []
    if result.widened:
        clauses.append(f"kept in part, as the size changed: {parts(result.widened)}")
    if result.fresh:
        clauses.append(f"to be learned afresh: {parts(result.fresh)}")
    if result.kept:
        clauses.append("all other weights are kept" if clauses else "all weights are kept")
    return "; ".join(clauses)


def check_resumable(
    behavior: str, saved: BrainState, spec: BehaviorSpec, settings: BehaviorSettings
) -> None:
    """Raise `ModelError`, naming the difference, unless the saved behavior can resume."""
    if not saved.spec.matches(spec):
        lines = [f"saved with {saved.spec}", f"the game now has {spec}"]
    else:
        lines = changes(saved, spec, settings)
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise ChangedNetworkError(
            f"Cannot resume {behavior!r}, whose network no longer fits:{listed}\n{_START_AFRESH}"
        )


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


def find_origin(behavior: str, init_path: str | None, run: Path | None) -> Initial | Path | None:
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
        return Initial(state, f"{run} at step {state.step:,}") if state else None
    path = Path(init_path)
    if run and run.is_dir() and len(path.parts) == 1 and not path.is_dir():
        inside = brain_folder(run, behavior) / path
        path = path if path.is_file() and not inside.exists() else inside
    if not path.exists():
        raise ModelError(f"The init_path of {behavior!r}, {path}, does not exist.")
    return _origin_at(behavior, path)


def _origin_at(behavior: str, path: Path) -> Initial | Path:
    if not (folder := next((each for each in (path, *path.parents) if is_run(each)), None)):
        return _model_outside_a_run(behavior, path)
    inside = path.relative_to(folder).parts
    mark = re.search(r"-(\d+|best)\.onnx$", path.name) if len(inside) > 1 else None
    source = load_run(folder)
    states = (source.best_models() if mark and mark[1] == "best" else source.checkpoint()).brains
    wanted = inside[0].removesuffix(".onnx") if inside else brain_folder(folder, behavior).name
    for name, state in states.items():
        if brain_folder(folder, name).name == wanted or (not inside and len(states) == 1):
            if mark and mark[1] not in ("best", str(state.step)):
                state = source.brain(name, int(mark[1]))
            return Initial(state, f"{name!r} of {folder} at step {state.step:,}")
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
