"""`board`: start TensorBoard on runs, for this machine only."""

import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import RESULTS_OPTION, RUN_HELP, named_folders, results_folder
from trainers.console.stream import SafeStream
from trainers.errors import OutputError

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

LOOPBACK = "127.0.0.1"
_NO_TENSORFLOW = "tensorboard.compat.notf"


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


@contextlib.contextmanager
def linked(folders: Sequence[Path]) -> Iterator[Path]:
    """Gather runs in a temporary folder of links.

    TensorBoard's own list of folders splits names at commas and colons, and loads slowly.
    """
    with tempfile.TemporaryDirectory(prefix="brainyard-board-") as scratch:
        for folder in folders:
            link, copies = Path(scratch, folder.name), 1
            while link.exists():
                copies += 1
                link = Path(scratch, f"{folder.name} ({copies})")
            if sys.platform == "win32":  # where a symbolic link needs an administrator
                import _winapi

                _winapi.CreateJunction(str(folder.resolve()), str(link))
            else:
                link.symlink_to(folder.resolve())
        yield Path(scratch)


def serve(logdir: Path, port: int | None) -> str:
    """Start TensorBoard on a thread, and return its address."""
    # TensorBoard imports TensorFlow, which it does not need, unless this module exists.
    sys.modules.setdefault(_NO_TENSORFLOW, ModuleType(_NO_TENSORFLOW))
    from tensorboard import program

    board = program.TensorBoard()
    board.configure(
        logdir=str(logdir), host=LOOPBACK, port=port, extra_data_server_flags=f"--host={LOOPBACK}"
    )
    try:
        return str(board.launch())
    except program.TensorBoardServerException as error:
        raise OutputError(f"{error.msg}. --port names another.") from error
