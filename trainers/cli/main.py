"""The entry point: pick the command, run it, and turn failures into one plain message."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from trainers.cli.arguments import UsageError, parse
from trainers.errors import BrainyardError
from trainers.errors.advice import running
from trainers.stop import discard_output

logger = logging.getLogger(__name__)

# Each is a module of this package, with a docopt `USAGE` and a `run(arguments)`.
COMMANDS = {
    "train": "Train on a game, or in the Editor.",
    "check": "Print the resolved settings as YAML, and start nothing.",
    "init": "Look at a game's behaviors and write a starting config.",
    "doctor": "Play a game at random, and say what will stop it from learning.",
    "evaluate": "Score a run's saved models.",
    "explain": "Write one HTML page on what a run's models have learned.",
    "export": "Write the .onnx files of a kept checkpoint, or levels of skill.",
    "runs": "List runs, compare them, or trace a model to its commit.",
    "report": "Write one HTML page that compares runs.",
    "board": "Start TensorBoard on runs.",
    "sweep": "Search for good settings, and write the best config.",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command line. Exits with 1 on failure, 2 on bad arguments and 130 if cut short."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = words[0] if words and words[0] in COMMANDS else "learn"
    try:
        status = _run(name, words)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as in `brainyard --help | head`
        discard_output(sys.stdout.fileno())
        status = 141
    if status:
        raise SystemExit(status)


def _run(name: str, words: Sequence[str]) -> int:
    command = import_module(f"trainers.cli.{name}")
    try:
        arguments = parse(command.USAGE, words, COMMANDS if name == "learn" else ())
    except UsageError as error:
        sys.stderr.write(f"Error: {error}\n")
        return 2
    except OSError as error:  # from printing the help. Windows reports a closed pipe as EINVAL.
        raise BrokenPipeError from error

    from trainers.console import console_logging

    with console_logging(bool(arguments["--debug"])), running(arguments.command):
        try:
            command.run(arguments)
        except BrainyardError as error:
            commands = "".join(getattr(error, "__notes__", ()))
            logger.error("%s%s", error, commands, exc_info=logger.isEnabledFor(logging.DEBUG))
            return 2 if isinstance(error, UsageError) else 1
    return 0
