"""The live table while the training loop is busy."""

import io
import threading

from tests.support.events import played, started
from trainers.console import ConsoleView
from trainers.settings.run import RunSettings


def test_the_table_keeps_moving_while_the_loop_waits(monkeypatch):
    class Terminal(io.StringIO):
        encoding = "utf-8"

        def isatty(self):
            return True

        def write(self, text):
            if "learning or saving for 1m" in text:
                drawn.set()

    drawn, now = threading.Event(), [0.0]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout", Terminal())
    with ConsoleView(RunSettings(), clock=lambda: now[0]) as view:
        view(started())
        view(played({"Ball": 10}))
        now[0] = 65.0
        assert drawn.wait(60)
