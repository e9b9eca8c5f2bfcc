"""A run's models, as files and as policies."""

from pathlib import Path

import onnx

from trainers.errors import ModelError, OutputError
from trainers.rollout.entity_layout import PACKAGE_KEY, lay_out_entities, major_version
from trainers.rollout.model_policy import ModelPolicy
from trainers.runs.durable import write_atomically
from trainers.runs.layout import Which
from trainers.runs.names import brain_folder
from trainers.runs.run import Run
from trainers.runs.run_json import DamagedRecordError
from trainers.runs.state import BrainState


def load_policy(path: str | Path, *, deterministic: bool = False, seed: int = 0) -> ModelPolicy:
    """Open an `.onnx` model, ours or Unity's, to act with from Python."""
    return ModelPolicy(Path(path), deterministic=deterministic, seed=seed)


def export(
    run: Run, *, checkpoint: Which = None, output: Path | None = None, package: str | None = None
) -> dict[str, Path]:
    """Write each behavior's `.onnx` file into `output`, which is the run's folder by default.

    The file of any checkpoint but the latest has its step in its name. The files are for the
    version of `com.unity.ml-agents` that the game had, or for `package`, such as "3.0.0".
    """
    if package is not None and (major_version(package) or 0) < 2:
        raise ModelError(
            f"Cannot export for the package {package!r}. "
            "Name a version of com.unity.ml-agents from 2.0 on, such as 2.0.1 or 3.0.0."
        )
    paths = {}
    for behavior, state in run.checkpoint(checkpoint).brains.items():
        model = state.model
        if model is None:  # exporting failed in training
            from trainers.training.learner import rebuild_model

            model = rebuild_model(behavior, state)
        if any(sensor.kind == "entities" for sensor in state.spec.observations):
            parsed = onnx.load_from_string(model)
            lay_out_entities(parsed, package or _trained_package(run, behavior, state))
            model = parsed.SerializeToString()
        suffix = "" if checkpoint is None else f"-{state.step}"
        name = f"{brain_folder(run.path, behavior).name}{suffix}.onnx"
        paths[behavior] = path = Path(output or run.path, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, model)
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}") from error
    return paths


def _trained_package(run: Run, behavior: str, state: BrainState) -> str | None:
    """Return the package that the game reported, from the checkpoint or else the run's record."""
    if package := state.values["metadata"].get(PACKAGE_KEY):
        return str(package)
    try:
        launches = run.record.launches
    except DamagedRecordError as error:
        raise ModelError(
            f"{error}, so the Unity package of {behavior!r} is unknown. Name it with --package."
        ) from error
    reported = (
        launch.game.package_version
        for launch in reversed(launches)
        if behavior in launch.brains and launch.brains[behavior].first_step <= state.step
    )
    return next(filter(None, reported), None)
