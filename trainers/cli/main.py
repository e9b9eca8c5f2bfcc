"""The entry point: pick the command, run it, and turn failures into one plain message."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from trainers.cli.arguments import UsageError, parse
from trainers.cli.usage import COMMANDS, LEARN
from trainers.errors import BrainyardError
from trainers.errors.advice import running
from trainers.stop import discard_output

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command line. Exits with 1 on failure, 2 on bad arguments and 130 if cut short."""
    if argv is None:  # the process is ours
        # TensorFlow makes millions of lasting objects. With Python's defaults, searching them for
        # garbage takes a second during its import, and again at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as in `brainyard --help | head`
        discard_output(sys.stdout.fileno())
        status = 141
    if status:
        raise SystemExit(status)


def _run(words: Sequence[str]) -> int:
    try:
        arguments = parse(words)
    except UsageError as error:
        sys.stderr.write(f"Error: {error}\n")
        return 2
    except OSError as error:  # from printing the help. Windows reports a closed pipe as EINVAL.
        raise BrokenPipeError from error

    from trainers.console import console_logging  # which --help need not wait for

    command = COMMANDS[words[0]] if arguments.command.name else LEARN
    with console_logging(bool(arguments["--debug"])), running(arguments.command):
        try:
            resolve_name(f"trainers.cli.{command.function}")(arguments)
        except BrainyardError as error:
            commands = "".join(getattr(error, "__notes__", ()))
            logger.error("%s%s", error, commands, exc_info=logger.isEnabledFor(logging.DEBUG))
            return 2 if isinstance(error, UsageError) else 1
    return 0
