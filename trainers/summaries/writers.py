"""Users' statistics writers, whose failures never stop a run."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.events import Summarized
from trainers.plugins import PluginError, StatsWriterPlugin
from trainers.settings.base import Section

logger = logging.getLogger(__name__)


class GuardedWriter:
    """Builds a writer and passes it each summary. Only its first failure draws a warning.

    A writer that has failed still gets later summaries, since its server may have come back.
    """

    def __init__(self, name: str, settings: Section, run_folder: Path) -> None:
        self._name, self._warned = name, False
        self._writer: Any = None
        with self._guard():
            self._writer = StatsWriterPlugin.build(name, settings, run_folder)

    def __call__(self, summary: Summarized) -> None:
        """Pass on a copy of the summary, which the writer may change."""
        if self._writer is not None:
            with self._guard():
                self._writer(replace(summary, scalars=dict(summary.scalars)))

    def close(self) -> None:
        """Close the writer, if it has a `close` method."""
        if hasattr(self._writer, "close"):
            with self._guard():
                self._writer.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with StatsWriterPlugin.wrap_errors(self._name, reraise=PluginError):
                yield
        except Exception as error:  # only a built-in writer's is not yet a PluginError
            named = isinstance(error, PluginError)
            problem = error if named else f"The statistics writer {self._name!r} failed: {error}"
            level = logging.DEBUG if self._warned else logging.WARNING
            without_login = re.sub(r"://[^/\s]+@", "://", str(problem))
            logger.log(level, "%s. Training goes on.", without_login.rstrip("."))
            self._warned = True
