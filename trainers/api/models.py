"""A run's models: as policies to act with from Python, and as files for Unity."""

from pathlib import Path

import numpy as np
import onnx

from trainers.errors import ModelError
from trainers.networks.export.unity_model import unity_model
from trainers.policies.entity_layout import PACKAGE_KEY, lay_out_entities, major_version
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Snapshot
from trainers.policies.teacher import distilled_model
from trainers.runs.checkpoints import BehaviorState
from trainers.runs.names import behavior_folder
from trainers.runs.reader import Run
from trainers.runs.record.run_json import DamagedRecordError
from trainers.runs.storage import write_atomically, writing_output
from trainers.runs.store import Which
from trainers.settings.options import with_api_messages
from trainers.settings.paths import typed_path
from trainers.training.plan import described_policy


def load_policy(path: str | Path, *, deterministic: bool = False, seed: int = 0) -> ModelPolicy:
    """Open an `.onnx` model, ours or Unity's, to act with from Python."""
    return ModelPolicy(path, deterministic=deterministic, seed=seed)


@with_api_messages
def export(
    run: Run, *, checkpoint: Which = None, output: Path | None = None, package: str | None = None
) -> dict[str, Path]:
    """Write each behavior's `.onnx` file into `output`, which is the run's folder by default.

    The file of any checkpoint but the latest has its step in its name. The files are for the
    version of `com.unity.ml-agents` that the game had, or for `package`, such as "3.0.0".
    """
    check_package(package)
    paths = {}
    for behavior, state in run.policies(checkpoint).brains.items():
        suffix = "" if checkpoint is None else f"-{state.step}"
        paths[behavior] = write_export(run, behavior, state, suffix, output, package)
    return paths


def check_package(package: str | None) -> None:
    """Refuse a version of the Unity package that cannot load our models."""
    if package is not None and (major_version(package) or 0) < 2:
        raise ModelError(
            f"Cannot export for the package {package!r}. "
            "Name a version of com.unity.ml-agents from 2.0 on, such as 2.0.1 or 3.0.0."
        )


def write_export(
    run: Run,
    behavior: str,
    state: BehaviorState,
    suffix: str,
    output: Path | None,
    package: str | None,
) -> Path:
    """Write one behavior's model for a package, and return its path."""
    imported = distilled_model(state.arrays)  # which is exported just as it came
    model = imported or state.model or rebuild_model(behavior, state)  # if exporting had failed
    if not imported and any(sensor.kind == "entities" for sensor in state.spec.observations):
        parsed = onnx.load_from_string(model)
        lay_out_entities(parsed, package or _trained_package(run, behavior, state))
        model = parsed.SerializeToString()
    name = behavior_folder(run.path, behavior).name
    path = typed_path(output or run.path) / f"{name}{suffix}.onnx"
    with writing_output(path):
        write_atomically(path, model)
    return path


def rebuild_model(behavior: str, state: BehaviorState) -> bytes:
    """Export a saved behavior for Unity, from its arrays alone. This needs TensorFlow."""
    import trainers.algorithms  # noqa: F401 (imports TensorFlow quietly)
    from trainers.networks.export.convert import convert_policy
    from trainers.networks.policy_network import PolicyNetwork

    settings, squashed = described_policy(state)
    network = PolicyNetwork(state.spec, settings, np.random.default_rng(0), squashed=squashed)
    network.load_state_dict(state.arrays)
    snapshot = Snapshot(0, convert_policy(network), network.policy_arrays())
    labels = {**state.values["metadata"], "behavior": behavior, "step": str(state.step)}
    return unity_model(snapshot, state.spec.actions, labels)


def _trained_package(run: Run, behavior: str, state: BehaviorState) -> str | None:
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
