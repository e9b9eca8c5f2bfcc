"""`report`: write one HTML page that compares runs."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.named_runs import RESULTS_OPTION, RUN_HELP, named_folders
from trainers.console.stream import SafeStream, printable
from trainers.report.html import write_page
from trainers.report.page import render_report

logger = logging.getLogger(__name__)

OUTPUT = Path("report.html")

USAGE = f"""\
Write one self-contained HTML page with the runs' reward curves and the settings that differ.
Runs that differ only in seed are grouped.

Usage:
  brainyard report [<run>...] [options]

{RUN_HELP}

Options:
  --output=<file>             The page ({OUTPUT}). Only an earlier report is replaced.
{RESULTS_OPTION}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Report on the named runs."""
    if not arguments["<run>"]:
        raise UsageError("Name the runs to report on, or their results folder for all of them.")
    write_report(named_folders(arguments), arguments.path("--output") or OUTPUT)


def write_report(folders: Sequence[Path], output: Path) -> None:
    """Write the page on these runs, and print its path."""
    page, problems = render_report(folders)
    for problem in problems:
        logger.warning("Left out: %s.", problem)
    write_page(output, page)
    SafeStream(sys.stdout).write(f"{printable(output)}\n")
