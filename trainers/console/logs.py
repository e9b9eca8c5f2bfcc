"""Log records on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.text import Text

from trainers.console.stream import open_console, printable

_LABELS = {
    logging.DEBUG: ("Debug: ", "dim"),
    logging.WARNING: ("Warning: ", "bold yellow"),
    logging.ERROR: ("Error: ", "bold red"),
    logging.CRITICAL: ("Error: ", "bold red"),
}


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
