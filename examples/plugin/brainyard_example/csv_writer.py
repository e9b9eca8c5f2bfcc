"""A statistics writer that appends each summary to a CSV file in the run's folder."""

import csv
from pathlib import Path

from trainers.events import Summarized
from trainers.plugins import StatsWriterPlugin
from trainers.settings.base import PathText, Section


class CSVSettings(Section):
    """The file, and the start of the tags that go into it."""

    file: PathText = "statistics.csv"
    prefix: str = ""


class CSVWriter:
    """Writes rows of behavior, step, tag and value."""

    def __init__(self, settings: CSVSettings, run_folder: Path) -> None:
        self._path, self._prefix = run_folder / settings.file, settings.prefix

    def __call__(self, summary: Summarized) -> None:
        """Append a row for each scalar."""
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                (as_text(summary.behavior), summary.step, as_text(tag), value)
                for tag, value in summary.scalars.items()
                if tag.startswith(self._prefix)
            )


def as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


CSV = StatsWriterPlugin(factory=CSVWriter, settings=CSVSettings)
