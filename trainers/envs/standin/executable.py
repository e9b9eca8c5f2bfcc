"""A launcher that a trainer can start as if it were a Unity build."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import trainers
from trainers.envs.standin.options import parse_options
from trainers.errors import OutputError, SettingsError

MARK = "Brainyard stand-in player"


def write_player(path: Path, scene: str, *options: str) -> Path:
    """Write an executable that serves a scene or `gym:ID`, and return its path.

    On Windows the path ends in `.cmd`. It replaces an earlier launcher, but no other file.
    """
    _, unknown = parse_options([scene, *options])
    if unknown:
        raise SettingsError(f"The stand-in player has no option {' '.join(unknown)}")

    # -P keeps a folder named `trainers` in the trainer's working directory off the import path.
    command = [sys.executable, "-P", "-m", "trainers.envs.standin", scene, *options]
    root = str(Path(trainers.__file__).parents[1])
    if sys.platform == "win32":
        path, text = Path(f"{str(path).removesuffix('.cmd')}.cmd"), batch_file(command, root)
    else:
        path, text = Path(path), shell_script(command, root)

    try:
        if path.exists() and not _is_launcher(path):
            raise OutputError(f"{path} exists and is not a stand-in player. Choose another path.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(0o755)
    except OSError as error:
        raise OutputError(f"Cannot write the player {path}: {error}") from error
    return path


def shell_script(command: Sequence[str], import_path: str) -> str:
    """Make a POSIX launcher, whose process becomes the player's."""
    return (
        f"#!/bin/sh\n# {MARK}\n"
        f"export PYTHONPATH={shlex.quote(import_path)}\n"
        f'exec {shlex.join(command)} "$@"\n'
    )


def batch_file(command: Sequence[str], import_path: str) -> str:
    """Make a Windows launcher. Code page 65001 has the rest of the file read as UTF-8."""
    variable = f"PYTHONPATH={import_path}"
    setting, *words = ('"' + word.replace("%", "%%") + '"' for word in (variable, *command))
    return (
        f"@echo off\nrem {MARK}\nchcp 65001 >nul\nsetlocal\nset {setting}\n{' '.join(words)} %*\n"
    )


def _is_launcher(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(100)
