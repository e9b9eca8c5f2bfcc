"""`board`: start TensorBoard on runs, for this machine only."""

import contextlib
import signal
import sys
import time

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import RESULTS_OPTION, RUN_HELP, named_folders, results_folder
from trainers.console.stream import SafeStream
from trainers.errors import OutputError
from trainers.runs.board import linked, serve

USAGE = f"""\
Start TensorBoard on these runs, or on all of them, until Ctrl-C. Only this machine can reach it.

Usage:
  brainyard board [<run>...] [options]

{RUN_HELP}

Options:
  --port=<n>                  The port (the first free one from 6006).
{RESULTS_OPTION}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Serve until asked to stop."""
    port = arguments.number("--port", int)
    if port is not None and not 0 <= port <= 65535:
        raise UsageError(f"--port needs a number from 0 to 65535, not {port}.")
    folders, results = named_folders(arguments), results_folder(arguments)
    if not folders and not results.is_dir():
        raise OutputError(f"There is no folder {results}. --results-dir names another.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = linked(folders) if folders else contextlib.nullcontext(results.resolve())
    with chosen as logdir, contextlib.suppress(KeyboardInterrupt):
        stdout = SafeStream(sys.stdout)
        stdout.write(f"TensorBoard is at {serve(logdir, port)} until Ctrl-C.\n")
        stdout.flush()
        while True:
            time.sleep(1)
