"""`sweep`: search for good settings."""

import logging
import secrets
import sys
from pathlib import Path

from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import resolve, typed_overrides
from trainers.cli.named_runs import results_folder
from trainers.console.stream import open_console, printable
from trainers.console.wording import columns
from trainers.errors import BrainyardError, SettingsError, require_package
from trainers.errors.advice import SAVED, command_line, program
from trainers.policies.model import ModelPolicy
from trainers.runs.names import file_name, unused_id_option
from trainers.runs.storage import locked
from trainers.settings.dump import differences
from trainers.settings.load import load_config
from trainers.settings.overrides import section
from trainers.settings.paths import typed_path
from trainers.settings.run import CheckpointSettings, RunSettings
from trainers.sweeps.launch import find_game, run_sweep
from trainers.sweeps.ranking import format_best, rank_trials, table_rows
from trainers.sweeps.record import LOGS, Setup, SweepFolder, SweepRecord
from trainers.sweeps.space import MAX_TRIALS, BaseConfig, check_search_space, read_search_space
from trainers.training.origin import initial_run

logger = logging.getLogger(__name__)

_NAME = "sweep"
# These say where and how a sweep is launched, and have no bearing on what it trains.
_LAUNCH = ("--run-id", "--resume", "--force", "--parallel", "--ray-address", "--debug")


def sweep(arguments: Arguments) -> None:
    """Start or resume a sweep, and print its ranking."""
    arguments.check_range("--parallel", 1, MAX_TRIALS)
    if arguments["--resume"] and arguments["--force"]:
        raise UsageError("--resume continues a sweep and --force replaces it. Choose one.")
    if odd := [word for word in arguments.words if word != word.encode(errors="replace").decode()]:
        raise UsageError(f"A sweep's record holds only UTF-8 text, and {odd[0]!r} is not.")
    typed_address = section("env_settings", ray_address=arguments["--ray-address"])
    address = load_config(overrides=typed_address).env_settings.ray_address
    setup, results = None, results_folder(arguments)
    if not arguments["--resume"] or arguments.keys() - {*_LAUNCH, "--results-dir"}:
        setup, results = _read_setup(arguments)
    for package in "ray", "optuna", "pandas", "pyarrow":
        require_package(package, "ray")

    folder = SweepFolder(results / file_name(arguments["--run-id"] or _NAME))
    resume = _resume_command(arguments, folder.path)
    with locked(folder.path, "sweep"):
        if setup and not arguments["--resume"]:
            record = folder.create(setup, force="--force" in arguments)
        else:
            record = folder.read()
            if setup:
                _refuse_changes(setup, record.setup, folder.path, resume)
        if run_sweep(record, folder, address, arguments["--parallel"]):
            _print_ranking(record, folder, resume)
        else:
            logger.info("The sweep is saved. To continue it:")
            logger.info("  %s", resume)


def _read_setup(arguments: Arguments) -> tuple[Setup, Path]:
    """Read and check all that the command line names. Return it with the results folder."""
    space = arguments["--space"]
    if space is None and arguments["--resume"]:
        raise UsageError("A sweep resumes on its own settings. Give only --resume and --run-id.")
    if space is None:
        raise UsageError("Name the search space with --space. `sweep --help` shows one.")
    search_space = read_search_space(space)
    base_config, settings = _read_base_config(
        arguments.changed(dict.fromkeys(_LAUNCH) | {"--train": True})
    )
    checked = check_search_space(search_space, base_config, str(space))
    if search_space.rival:
        search_space = search_space.model_copy(
            update={"rival": str(ModelPolicy(search_space.rival).path)}
        )
    seed = settings.env_settings.seed
    setup = Setup(
        search_space=search_space,
        base_config=base_config,
        seed=secrets.randbelow(10_000) if seed == -1 else seed,
        integer_keys=checked.integer_keys,
        unchanged=checked.unchanged,
        command=[*program(), *arguments.words],
    )
    return setup, typed_path(settings.checkpoint_settings.results_dir)


def _read_base_config(arguments: Arguments) -> tuple[BaseConfig, RunSettings]:
    settings, (config, *others), kept = resolve(arguments)
    if settings.env_settings.env_path is None:
        raise UsageError("Name a game to sweep on. The Editor cannot be started for each run.")
    if settings.env_settings.workers:
        raise SettingsError("A sweep spreads its trials over Ray itself, so workers must be 0.")
    find_game(settings)
    for model in settings.checkpoint_settings.models.values():
        ModelPolicy(model)  # so that a bad file is reported at once
    sampler = arguments["--sampler"]
    curriculum = next((path for path in others if path != sampler), None)
    origin = initial_run(settings.checkpoint_settings)  # trials have another results folder
    start = section(
        "checkpoint_settings",
        resume=False,
        force=False,
        inference=False,
        initialize_from=origin and origin.absolute().as_posix(),
    )
    base_config = BaseConfig(
        config=str(config),
        curriculum=str(curriculum) if curriculum else None,
        sampler=str(sampler) if sampler else None,
        overrides=[*kept, *typed_overrides(arguments), *start],
    )
    return base_config, settings


def _refuse_changes(typed: Setup, stored: Setup, folder: Path, resume: str) -> None:
    """Let the first command line be repeated with `--resume`, as long as it means the same."""
    settings = stored.base_config.settings(folder, {}), typed.base_config.settings(Path(), {})
    changed = [
        key
        for key, (_, new) in differences(*settings).items()
        if key != "checkpoint_settings.results_dir" and new != [SAVED]
    ]
    now, then = (
        dict(search_space)
        | {"rival": search_space.rival and (root / search_space.rival).read_bytes()}
        for search_space, root in ((typed.search_space, Path()), (stored.search_space, folder))
    )
    changed += [key for key in now if now[key] != then[key]]
    if changed:
        raise SettingsError(
            f"The sweep in {folder} began with another {', '.join(changed)}, and its trials would "
            "not compare with new ones. "
            f"To continue it with --resume and --run-id alone:\n  {resume}"
        ).suggest("To start another", unused_id_option(folder), without=["--resume"])


def _print_ranking(record: SweepRecord, folder: SweepFolder, resume: str) -> None:
    ranking = rank_trials(record)
    console = open_console(sys.stdout)
    console.print(columns(table_rows(ranking, record.setup.search_space)), end="")
    for trial in (*record.trials, *record.finals):
        if trial.error:
            console.print(printable(f"{trial.label} failed: {trial.error.splitlines()[0]}"))
    if not ranking[0].confirmed:
        raise BrainyardError(
            f"No trial finished, so there is no best config. See {folder.path / LOGS}. "
            f"Once the cause is fixed, this tries the failed ones again:\n  {resume}"
        )
    best = folder.write_best(record.setup, ranking[0].trial)
    console.print(f"\n{printable(format_best(ranking))}")
    console.print(printable(f"Train with it:     {command_line([str(best)])}"))
    console.print(printable(f"Compare the runs:  {command_line(['report', str(folder.path)])}"))


def _resume_command(arguments: Arguments, folder: Path) -> str:
    words = ["sweep", "--resume", f"--run-id={folder.name}"]
    if folder.parent != Path(CheckpointSettings().results_dir):
        words.append(f"--results-dir={folder.parent}")
    words += [
        f"{name}={arguments[name]}" for name in ("--parallel", "--ray-address") if arguments[name]
    ]
    return command_line(words)
