"""A run's models, as files and as policies."""

from pathlib import Path

from trainers.errors import OutputError
from trainers.rollout.model_policy import ModelPolicy
from trainers.runs.durable import write_atomically
from trainers.runs.layout import Which
from trainers.runs.names import brain_folder
from trainers.runs.run import Run


def load_policy(path: str | Path, *, deterministic: bool = False, seed: int = 0) -> ModelPolicy:
    """Open an `.onnx` model, ours or Unity's, to act with from Python."""
    return ModelPolicy(Path(path), deterministic=deterministic, seed=seed)


def export(run: Run, *, checkpoint: Which = None, output: Path | None = None) -> dict[str, Path]:
    """Write each brain's `.onnx` file into `output`, which is the run's folder by default.

    The file of any checkpoint but the latest has its step in its name.
    """
    paths = {}
    for behavior, state in run.checkpoint(checkpoint).brains.items():
        model = state.model
        if model is None:  # exporting failed in training
            from trainers.brains.learner import rebuild_model

            model = rebuild_model(behavior, state)
        suffix = "" if checkpoint is None else f"-{state.step}"
        name = f"{brain_folder(run.path, behavior).name}{suffix}.onnx"
        paths[behavior] = path = Path(output or run.path, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, model)
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}") from error
    return paths
