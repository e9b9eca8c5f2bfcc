"""The commands that play, resume and restart a run."""

import contextlib
import itertools
from pathlib import Path
from typing import NamedTuple

from trainers.cli.arguments import Arguments
from trainers.cli.main import COMMANDS
from trainers.cli.resolve import game_and_config, is_config
from trainers.errors import BrainyardError
from trainers.errors.advice import Command, command_line
from trainers.runs.names import CONFIGURATION, run_path
from trainers.settings.diagnostics import Diagnostics
from trainers.settings.files import read_file
from trainers.settings.legacy.curricula import is_sampler_file
from trainers.settings.run import CheckpointSettings, RunSettings


class RecordedFile(NamedTuple):
    """A file that a run was launched with, the run's copy, and the option that names it."""

    source: Path
    copy: Path
    option: str


def is_plain_game(game: str) -> bool:
    """Tell whether a game would be understood as the first word."""
    return not (game in COMMANDS or game.startswith("-") or is_config(game))


def play_command(settings: RunSettings) -> str:
    """Give the command that plays this run's models at normal speed."""
    game = settings.env_settings.env_path
    start = [game] if game and is_plain_game(game) else ["--inference", "--slow"]
    return command_line([*start, *_run_options(settings)])


def resume_command(command: Command) -> str:
    """Return the command that continues the run which `command` trains."""
    return command_line(command.words("--resume", without=["--force", "--initialize-from"]))


def spelled_out(arguments: Arguments, settings: RunSettings, config: Path) -> Command | None:
    """Return a resume's command as one that trains the same setup with no run to remember it."""
    if not settings.checkpoint_settings.resume:
        return None
    command, game, folder = arguments.command, settings.env_settings, run_path(settings)
    options = ["--train"]
    if config == folder / CONFIGURATION:
        options += [] if game_and_config(arguments)[1] else [f"--config={config}"]
    else:
        latest = {file.option.partition("=")[0]: file.option for file in recorded_files(folder)}
        wanted = (name for name in ("--curriculum", "--sampler") if not arguments[name])
        options += [latest[name] for name in wanted if name in latest]
        if game.env_path and not game_and_config(arguments)[0]:
            options.append(f"--env={game.env_path}")
        command = command._replace(env_args=game.env_args)
    kept = [each for each in command.options if each not in ("--train", "--resume", "--load")]
    return command._replace(options=[*kept, *options])


def successor(settings: RunSettings) -> list[str]:
    """Return the options that start a new run from this one's weights."""
    run_id = settings.checkpoint_settings.run_id
    ids = (f"{run_id}-{number}" for number in itertools.count(2))
    unused = (
        each
        for each in ids
        if not run_path(settings.changed("checkpoint_settings", run_id=each)).exists()
    )
    return [f"--initialize-from={run_id}", f"--run-id={next(unused)}"]


def recorded_files(folder: Path) -> list[RecordedFile]:
    """List the files of all of a run's launches, oldest first."""
    from trainers.runs.run_json import read_record

    files = []
    with contextlib.suppress(BrainyardError):  # resuming reports a damaged record
        for launch in read_record(folder).launches:
            for index, (source, copy) in enumerate(launch.sources.items()):
                option = _option_for(Path(source), Path(copy), is_first=index == 0)
                files.append(RecordedFile(Path(source), folder / copy, option))
    return files


def _option_for(source: Path, copy: Path, *, is_first: bool) -> str:
    """Return the option that names one of a launch's files, of which the config is the first."""
    if is_first:
        return f"--config={source}"
    if copy.parent.name != "files":  # it was copied with its folder
        return f"--curriculum={source.parent}"
    if is_sampler_file(read_file(source, Diagnostics())):
        return f"--sampler={source}"
    return f"--curriculum={source}"


def _run_options(settings: RunSettings) -> list[str]:
    run = settings.checkpoint_settings
    options = [f"--run-id={run.run_id}"]
    if run.results_dir != CheckpointSettings().results_dir:
        options.append(f"--results-dir={run.results_dir}")
    return options
