"""Command lines for the user to paste."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from trainers.cli.main import COMMANDS
from trainers.cli.resolve import is_config
from trainers.settings.run import CheckpointSettings, RunSettings


def program() -> list[str]:
    """Give the words that start this program again, the way the user started it."""
    script = Path(sys.argv[0])
    if script.name == "learn.py":
        return [sys.orig_argv[0], sys.argv[0]]
    if script.stem == "brainyard" and not shutil.which("brainyard"):
        return [sys.argv[0]]
    return ["brainyard"]


def command_line(words: Sequence[str]) -> str:
    """Quote this program and its arguments for this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([*program(), *words])


def is_plain_game(game: str) -> bool:
    """Tell whether a game would be understood as the first word."""
    return not (game in COMMANDS or game.startswith("-") or is_config(game))


def play_command(settings: RunSettings) -> str:
    """Give the command that plays this run's models at normal speed."""
    game = settings.env_settings.env_path
    start = [game] if game and is_plain_game(game) else ["--inference", "--slow"]
    return command_line([*start, *_run_options(settings)])


def resume_command(settings: RunSettings) -> str:
    """Give the command that continues this run, which remembers its game and settings."""
    return command_line(["--resume", *_run_options(settings)])


def _run_options(settings: RunSettings) -> list[str]:
    run = settings.checkpoint_settings
    options = [f"--run-id={run.run_id}"]
    if run.results_dir != CheckpointSettings().results_dir:
        options.append(f"--results-dir={run.results_dir}")
    return options
