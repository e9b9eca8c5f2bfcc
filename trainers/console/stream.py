"""Harmless output and log records: text cannot control the terminal, and no write can fail."""

import errno
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO, cast
from unicodedata import category

from rich.console import Console
from rich.text import Text

from trainers.stop import discard_output

_UNSAFE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, direction marks, surrogates and line breaks
_GONE = (errno.EIO, errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as EINVAL
_LABELS = {
    logging.DEBUG: ("Debug: ", "dim"),
    logging.WARNING: ("Warning: ", "bold yellow"),
    logging.ERROR: ("Error: ", "bold red"),
    logging.CRITICAL: ("Error: ", "bold red"),
}


def printable(text: object) -> str:
    """Spell out escape codes, line breaks and other characters that a terminal would obey."""
    return "".join(ascii(c)[1:-1] if category(c) in _UNSAFE else c for c in str(text))


def open_console(stream: TextIO) -> Console:
    """Make a console that reads no markup in strings and never raises on `stream`."""
    return Console(
        file=cast(TextIO, SafeStream(stream)),
        force_jupyter=False,  # plain lines suit a notebook too
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )


class SafeStream:
    """Drops what cannot be written, so that a closed terminal does not cost the final save."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = stream.encoding or "utf-8"
        self.isatty = stream.isatty
        self.fileno = stream.fileno

    def write(self, text: str) -> int:
        """Write text, spelling out the characters that the stream's encoding lacks."""
        with self._ignoring_write_errors():
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
        return len(text)

    def flush(self) -> None:
        """Pass on what has been written."""
        with self._ignoring_write_errors():
            self._stream.flush()

    @contextmanager
    def _ignoring_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _GONE:
                # Python flushes the stream again at exit, and fails the process if it cannot.
                with suppress(OSError):
                    discard_output(self._stream.fileno())


@contextmanager
def console_logging(debug: bool) -> Iterator[None]:
    """Show Brainyard's log records on standard error, above the live table if there is one."""
    logger, handler = logging.getLogger("trainers"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False  # libraries add root handlers, which would repeat each record
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        handler.close()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except (TypeError, ValueError):
            self.handleError(record)
            return
        lines = message.replace("\r\n", "\n").expandtabs().split("\n")
        text = Text.assemble(_LABELS.get(record.levelno, ""), "\n".join(map(printable, lines)))
        # The live table swaps `sys.stderr` for a stream that prints above it.
        open_console(sys.stderr).print(text)
