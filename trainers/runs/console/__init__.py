"""What a run shows in the terminal, or prints to a pipe."""

from trainers.runs.console.logs import console_logging
from trainers.runs.console.view import ConsoleView

__all__ = ["ConsoleView", "console_logging"]
