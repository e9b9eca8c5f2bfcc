"""Where a behavior's weights come from: its own checkpoint, another run or a model file."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from trainers.errors import ModelError
from trainers.networks.transfer import has_grown, match_sensors
from trainers.runs.checkpoints import BehaviorState, Json, read_checkpoints
from trainers.runs.ml_agents import ml_agents_reward
from trainers.runs.names import MODELS, behavior_folder, file_name, is_ml_agents_run, is_run
from trainers.runs.run import load_run
from trainers.settings.paths import typed_path
from trainers.settings.run import CheckpointSettings
from trainers.specs import BehaviorSpec, ObservationSpec, unstacked

if TYPE_CHECKING:  # checking settings does not wait for ONNX Runtime
    from trainers.policies.model import ModelPolicy


class Origin(NamedTuple):
    """What one behavior starts from."""

    kind: Literal["fresh", "resumed", "run", "model"] = "fresh"
    state: BehaviorState | None = None  # if it is resumed, or starts from another run
    path: Path | None = None  # of that other run, or of the model file
    shape: Json = {}  # noqa: RUF012 (the network settings that the file shows, once it is read)
    model_spec: BehaviorSpec | None = None  # of the game that the file was made for, likewise

    @property
    def resumed(self) -> BehaviorState | None:
        """The behavior's own checkpoint, if it goes on from there."""
        return self.state if self.kind == "resumed" else None

    def reward_before_growth(self, spec: BehaviorSpec) -> float | None:
        """Return what the weights earned, if that is known and the game has since grown."""
        was = self.state.spec if self.state else self.model_spec
        if was is None or not has_grown(was, spec):
            return None
        if self.state:
            return self.state.reward
        return ml_agents_reward(self.path) if self.path else None


FRESH = Origin()


def initial_run(start: CheckpointSettings) -> Path | None:
    """Find the run that `initialize_from` names, by its id or its folder, or its model file."""
    if start.initialize_from is None:
        return None
    by_id = typed_path(start.results_dir) / file_name(start.initialize_from)
    by_path = typed_path(start.initialize_from)
    folder = by_path if by_path.is_dir() and not by_id.is_dir() else by_id
    if by_path.suffix.lower() in (".onnx", ".pt") and not folder.is_dir():
        return _model_file(by_path)
    return load_run(folder).path


def find_origin(behavior: str, init_path: str | None, run: Path | None) -> Origin:
    """Find what a new behavior starts from, given what `initial_run` found.

    `init_path` is a model file, a run's folder, or any behavior's folder in one. A bare file name
    is looked up in `run`. A behavior that has no `init_path`, and that `run` lacks, starts afresh.
    """
    if init_path is None:
        if run is None:
            return FRESH
        if run.is_file():
            return _origin_at(behavior, run)
        if not is_run(run):
            model = load_run(run).models().get(behavior)
            return Origin("model", path=model) if model else FRESH
        state = load_run(run).checkpoint().brains.get(behavior)
        return Origin("run", state, run) if state else FRESH
    path = typed_path(init_path)
    if run and run.is_dir() and len(path.parts) == 1 and not path.is_dir():
        inside = behavior_folder(run, behavior) / path
        path = path if path.is_file() and not inside.exists() else inside
    if not path.exists():
        raise ModelError(f"The init_path of {behavior!r}, {path}, does not exist.")
    return _origin_at(behavior, path)


def spec_of_model(model: "ModelPolicy", game: BehaviorSpec) -> BehaviorSpec:
    """Describe the game that a model was made for, with the names of this game's sensors."""
    shapes = {int(name[4:]): shape for name, shape in model.observation_shapes.items()}
    ordered = (shapes.get(index, (0,)) for index in range(max(shapes, default=-1) + 1))
    sensors = [ObservationSpec((*s[1:], s[0]) if len(s) == 3 else s) for s in ordered]
    for now, was in match_sensors(sensors, game.observations).items():
        sensor, shape = game.observations[now], sensors[was].shape
        is_one_frame = shape[-1] * sensor.stack == sensor.shape[-1]  # stacking has been turned on
        name = unstacked(sensor.name) if is_one_frame else sensor.name
        sensors[was] = ObservationSpec(shape, name, is_goal=sensor.is_goal)
    return BehaviorSpec(tuple(sensors), model.actions)


def _origin_at(behavior: str, path: Path) -> Origin:
    run = next((each for each in (path, *path.parents) if is_run(each)), None)
    if run is None:
        return Origin("model", path=_model_outside_a_run(behavior, path))
    if path.is_file():
        return _exported_from(run, path) or Origin("model", path=_model_file(path))
    states = load_run(run).checkpoint().brains
    wanted = behavior_folder(run, behavior) if path == run else path
    for name, state in states.items():
        if behavior_folder(run, name) == wanted or (path == run and len(states) == 1):
            return Origin("run", state, run)
    raise ModelError(
        f"The init_path of {behavior!r}, {path}, names no behavior. "
        f"That run has {', '.join(map(repr, states))}."
    )


def _exported_from(run: Path, model: Path) -> Origin | None:
    """Find the checkpoint of a model by its content, since users copy and rename these files.

    Whole checkpoints come first, as they also hold the critic.
    """
    checksum = hashlib.sha256(model.read_bytes()).hexdigest()
    for stored in read_checkpoints(run) + read_checkpoints(run, MODELS):
        for name, saved in stored.manifest.brains.items():
            if saved.model_sha256 == checksum:
                return Origin("run", stored.behavior_state(name), run)
    return None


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
