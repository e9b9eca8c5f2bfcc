"""Finding runs and opening them for reading, ours or `mlagents-learn`'s."""

import difflib
from pathlib import Path

from trainers.errors import ModelError
from trainers.runs.ml_agents import MLAgentsRun
from trainers.runs.names import is_ml_agents_run, is_run
from trainers.runs.reader import Run
from trainers.settings.paths import typed_path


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
