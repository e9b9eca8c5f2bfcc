"""`--seeds`: train one setup several times, one after another, and report on all."""

from collections.abc import Callable
from pathlib import Path

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.report import write_report
from trainers.runs.names import file_name, is_run
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings

MAX_SEEDS = 1000


def train_seeds(
    arguments: Arguments, settings: RunSettings, train: Callable[[Arguments], bool]
) -> None:
    """Train `<run-id>-seed<n>` for each seed. `train` returns whether the next may begin."""
    count, start = arguments.number("--seeds", int) or 0, settings.checkpoint_settings
    if not 1 <= count <= MAX_SEEDS:
        raise UsageError(f"--seeds needs a number from 1 to {MAX_SEEDS}, not {count}.")
    first = settings.env_settings.seed if settings.env_settings.seed >= 0 else 1
    results, folders = typed_path(start.results_dir), list[Path]()
    for seed in range(first, first + count):
        run_id = f"{start.run_id}-seed{seed}"
        folders.append(results / file_name(run_id))
        resume = start.resume and is_run(folders[-1])
        own = {"--run-id": run_id, "--seed": str(seed), "--resume": resume, "--load": False}
        changed = arguments | own | {"--train": True}
        if not train(Arguments(changed, arguments.words, arguments.command)):
            break
    if trained := [folder for folder in folders if is_run(folder)]:
        write_report(trained, results / f"{file_name(start.run_id)}-report.html")
