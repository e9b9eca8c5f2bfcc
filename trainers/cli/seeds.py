"""`--seeds`: train one setup several times, one after another, and report on all."""

import json
from collections.abc import Callable
from pathlib import Path

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import game_and_config
from trainers.cli.report import write_report
from trainers.runs.names import CONFIGURATION, file_name, is_run
from trainers.runs.run import Run
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings

MAX_SEEDS = 1000


def train_seeds(
    arguments: Arguments, settings: RunSettings, train: Callable[[Arguments], bool]
) -> None:
    """Train `<run-id>-seed<n>` for each seed. `train` returns whether the next may begin."""
    from trainers.distributed.worker import SEEDS_PER_WORKER

    count, start = arguments.number("--seeds", int) or 0, settings.checkpoint_settings
    if not 1 <= count <= MAX_SEEDS:
        raise UsageError(f"--seeds needs a number from 1 to {MAX_SEEDS}, not {count}.")
    first = settings.env_settings.seed if settings.env_settings.seed >= 0 else 1
    # Each player and each sampler adds its number to the run's seed, so near seeds share games.
    spacing = SEEDS_PER_WORKER * max(settings.env_settings.workers, 1)
    results, folders = typed_path(start.results_dir), list[Path]()
    for index in range(count):
        run_id = f"{start.run_id}-seed{first + index}"
        folders.append(results / file_name(run_id))
        own: dict[str, object] = {"--train": True, "--resume": False, "--load": False}
        if start.resume:
            own |= _on_resume(arguments, folders[0], folders[-1])
        seed = -1 if own["--resume"] else (first + index * spacing) % 2**31  # a resume has its own
        last = f"env_settings.seed={seed}", f"checkpoint_settings.run_id={json.dumps(run_id)}"
        changed = arguments | own | {"--set": [*(arguments["--set"] or ()), *last]}
        if not train(Arguments(changed, arguments.words, arguments.command)):
            break
    if trained := [folder for folder in folders if is_run(folder)]:
        write_report(trained, results / f"{file_name(start.run_id)}-report.html")


def _on_resume(arguments: Arguments, first: Path, folder: Path) -> dict[str, object]:
    """Resume a seed that has begun. Start any other as the first seed was started."""
    if not is_run(first):
        return {"--resume": True}
    launch = Run(first).record.launches[0]
    forced = launch.settings["checkpoint_settings"]["force"]
    if is_run(folder) and not (forced and Run(folder).record.launches[0].started < launch.started):
        return {"--resume": True}
    game, _ = game_and_config(arguments)
    return {
        "<target>": None,
        "--env": game,
        "--config": str(first / CONFIGURATION),
        "--force": forced,
        "--annotate": False,
    }
