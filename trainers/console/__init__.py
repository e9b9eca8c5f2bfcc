"""What a run shows in the terminal, or prints to a pipe."""

from trainers.console.stream import console_logging
from trainers.console.view import ConsoleView

__all__ = ["ConsoleView", "console_logging"]
