"""Serving TensorBoard on run folders, for this machine only."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from trainers.errors import OutputError

LOOPBACK = "127.0.0.1"
_NO_TENSORFLOW = "tensorboard.compat.notf"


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
