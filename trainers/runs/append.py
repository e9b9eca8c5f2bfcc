"""A file of records that a full disk can neither tear nor turn into a failed run."""

import logging
from pathlib import Path

logger = logging.getLogger(__name__)


class AppendOnlyFile:
    """Appends whole records or nothing, and holds no handle between writes."""

    def __init__(self, path: Path, header: bytes = b"") -> None:
        self.path = path
        self._header = header
        self._warned = False

    def append(self, records: bytes) -> None:
        """Add to the end of the file, after the header if the file is new."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                size = file.tell()
                remaining = records if size else self._header + records
                try:
                    while remaining:
                        remaining = remaining[file.write(remaining) :]
                except OSError:
                    file.truncate(size)
                    raise
        except OSError as error:
            self.warn(error)

    def warn(self, error: OSError) -> None:
        """Say, the first time only, that the file could not be written."""
        if not self._warned:
            logger.warning(
                "Cannot write %s: %s. The run goes on, and its curves will have a gap.",
                self.path,
                error.strerror,
            )
        self._warned = True
