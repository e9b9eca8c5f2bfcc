"""The commands that a run ends by printing."""

from trainers.advice import Command, command_line
from trainers.cli.main import COMMANDS
from trainers.cli.resolve import is_config
from trainers.settings.run import CheckpointSettings, RunSettings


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


def _run_options(settings: RunSettings) -> list[str]:
    run = settings.checkpoint_settings
    options = [f"--run-id={run.run_id}"]
    if run.results_dir != CheckpointSettings().results_dir:
        options.append(f"--results-dir={run.results_dir}")
    return options
