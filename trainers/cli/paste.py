"""The commands that play, resume and restart a run."""

from pathlib import Path

from trainers.cli.arguments import Arguments
from trainers.cli.main import COMMANDS
from trainers.cli.resolve import game_and_config, is_config
from trainers.errors.advice import Command, command_line
from trainers.runs.names import CONFIGURATION, run_path
from trainers.settings.run import CheckpointSettings, RunSettings


def play_command(settings: RunSettings) -> str:
    """Return the command that plays this run's models at normal speed."""
    game, run = settings.env_settings.env_path, settings.checkpoint_settings
    fits_first = game and not (game in COMMANDS or game.startswith("-") or is_config(game))
    words = [str(game)] if fits_first else ["--inference", "--slow"]
    words.append(f"--run-id={run.run_id}")
    if run.results_dir != CheckpointSettings().results_dir:
        words.append(f"--results-dir={run.results_dir}")
    return command_line(words)


def resume_command(command: Command) -> str:
    """Return the command that continues the run which `command` trains."""
    return command_line(command.words("--resume", without=["--force", "--initialize-from"]))


def explicit_command(arguments: Arguments, settings: RunSettings, config: Path) -> Command | None:
    """Return a resume's command as one that trains the same setup with no run to remember it."""
    from trainers.api.remembered import recorded_files

    if not settings.checkpoint_settings.resume:
        return None
    command, game, folder = arguments.command, settings.env_settings, run_path(settings)
    options = [] if command.name else ["--train"]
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
