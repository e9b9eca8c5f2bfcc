"""The stand-in as a program: its options, and a launcher that a trainer starts as a build."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import trainers
from trainers.envs.scenes.catalog import SCENES
from trainers.envs.standin.encoding import Package
from trainers.envs.standin.games import load_game
from trainers.errors import OutputError, SettingsError

MAX_AGENTS = 100_000
MAX_SLEEP_MS = 3_600_000
MARK = "Brainyard stand-in player"  # in a launcher, so that no other file is ever replaced


@dataclass(frozen=True)
class Options:
    """How one player behaves. `--help` describes each field."""

    scene: str
    write: Path | None
    agents: int | None
    sleep_ms: float
    slow_player: int | None
    slow_ms: float | None
    package: Package
    uncompressed: bool
    odd_timing: bool
    quit_after: int | None
    trace: Path | None
    port: int | None
    log_file: str | None

    @property
    def sleep_seconds(self) -> float:
        """This player's sleep in each step. Only its log's name tells a player its number."""
        named = Path(self.log_file or "").name == f"Player-{self.slow_player}.log"
        return (self.slow_ms if named and self.slow_ms is not None else self.sleep_ms) / 1000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m trainers.envs.standin",
        description="Serve a scene or a Gymnasium task to a trainer, as a Unity build would.",
        allow_abbrev=False,
        add_help=False,  # -h would swallow arguments that are meant for Unity, such as -headless
    )
    add = parser.add_argument
    add("scene", help=f"{', '.join(SCENES)}, a Scene as module:Name, or gym:ID")
    add("--help", action="help", help="show this text")
    add("--write", type=Path, metavar="PATH", help="write an executable with these options")
    add("--agents", type=int, metavar="N", help="if not the scene's own number (a task has 1)")
    add("--sleep-ms", type=float, default=0, metavar="MS", help="sleep this long in each step")
    add("--slow-player", type=int, metavar="N", help="the one player that sleeps for --slow-ms")
    add("--slow-ms", type=float, metavar="MS", help="that player's sleep in each step")
    add(
        "--package-version",
        dest="package",
        type=Package,
        default="3.0.0",
        metavar="VERSION",
        help="the com.unity.ml-agents release to imitate (default: %(default)s)",
    )
    add("--uncompressed", action="store_true", help="send images as floats, not as PNG")
    add("--odd-timing", action="store_true", help="have agents decide at different times")
    add("--quit-after", type=int, metavar="N", help="stop by itself after this many messages")
    add("--trace", type=Path, metavar="FOLDER", help="log episode rewards in FOLDER/<port>.jsonl")
    add("--mlagents-port", dest="port", type=int, help="the trainer's port")
    add("-logFile", dest="log_file", metavar="PATH", help="where to log, if not to standard error")
    return parser


def parse_options(arguments: Sequence[str]) -> tuple[Options, list[str]]:
    """Read a command line, and return beside it the arguments that mean nothing to the player."""
    parser = _parser()
    spelled = ["-logFile" if word.lower() == "-logfile" else word for word in arguments]
    found, unknown = parser.parse_known_args(spelled)
    options = Options(**vars(found))

    for flag, value, low, high in (
        ("--agents", options.agents, 1, MAX_AGENTS),
        ("--sleep-ms", options.sleep_ms, 0, MAX_SLEEP_MS),
        ("--slow-ms", options.slow_ms, 0, MAX_SLEEP_MS),
        ("--mlagents-port", options.port, 1, 65535),
    ):
        if value is not None and not low <= value <= high:
            parser.error(f"{flag} must be from {low} to {high}, not {value}")
    for flag, count in ("--slow-player", options.slow_player), ("--quit-after", options.quit_after):
        if count is not None and count < 0:
            parser.error(f"{flag} must not be negative")
    if (options.slow_player is None) != (options.slow_ms is None):
        parser.error("--slow-player and --slow-ms go together")
    game = load_game(options.scene)
    if game.grouped and not options.package.has_groups:
        parser.error(f"{options.scene} has groups, which need --package-version 1.9.0 or later")
    for name, spec in game.behaviors.items():
        hybrid = spec.actions.continuous and spec.actions.branches
        if hybrid and not options.package.has_hybrid_actions:
            parser.error(f"{name} has hybrid actions, which need --package-version 1.7.0 or later")
    return options, unknown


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
