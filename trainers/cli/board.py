"""`board`: start TensorBoard on runs, for this machine only."""

import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from trainers.cli.arguments import Arguments
from trainers.cli.named_runs import named_folders, results_folder
from trainers.console.stream import SafeStream
from trainers.errors import OutputError

LOOPBACK = "127.0.0.1"
_NO_TENSORFLOW = "tensorboard.compat.notf"


def board(arguments: Arguments) -> None:
    """Serve until asked to stop."""
    arguments.check_range("--port", 0, 65535)
    folders, results = named_folders(arguments), results_folder(arguments)
    if not folders and not results.is_dir():
        raise OutputError(f"There is no folder {results}. --results-dir names another.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = linked(folders) if folders else contextlib.nullcontext(results.resolve())
    with chosen as logdir, contextlib.suppress(KeyboardInterrupt):
        stdout = SafeStream(sys.stdout)
        stdout.write(f"TensorBoard is at {serve(logdir, arguments['--port'])} until Ctrl-C.\n")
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

    server = program.TensorBoard()
    server.configure(
        logdir=str(logdir), host=LOOPBACK, port=port, extra_data_server_flags=f"--host={LOOPBACK}"
    )
    try:
        return str(server.launch())
    except program.TensorBoardServerException as error:
        raise OutputError(f"{error.msg}. --port names another.") from error
