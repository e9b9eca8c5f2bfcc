"""A real trainer process, watched from outside."""

import contextlib
import subprocess
import sys
import time

import psutil

from tests.support.wire import ROOT

TIMEOUT = 180  # seconds; only a hang takes this long
PAUSE = 0.5 if sys.platform == "win32" else 0.05  # between looks, which cost more there


class TrainerProcess:
    """Runs `learn.py` in `folder`. Leaving the `with` block kills whatever is left of it.

    `python` holds the interpreter's own arguments, and `popen` those of `subprocess.Popen`.
    """

    def __init__(self, folder, *words, python=(), **popen):
        self._log = folder / "trainer.log"
        command = [sys.executable, *python, str(ROOT / "learn.py"), *map(str, words)]
        with self._log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = psutil.Popen(command, cwd=folder, **streams | popen)
        self._descendants = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for stray in filter(_is_alive, self._descendants):
            with contextlib.suppress(psutil.NoSuchProcess):
                stray.kill()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def players(self):
        """List the live players. They and their siblings are remembered for `strays`."""
        players = []
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in self.process.children(recursive=True):
                self._descendants.add(child)
                with contextlib.suppress(psutil.Error):
                    command = child.cmdline()
                    players += [child] * ("--mlagents-port" in command)
                    if "/desktop" in command:  # Wine's explorer.exe, a child of whoever came first
                        self._descendants.remove(child)
        return players

    def wait_until(self, condition, pause=PAUSE):
        """Wait for `condition()` to hold, during which the trainer must stay alive."""
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert self.process.poll() is None, f"The trainer exited:\n{self.output}"
            assert time.monotonic() < deadline, f"The trainer is stuck:\n{self.output}"
            time.sleep(pause)

    def run_for(self, seconds):
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= deadline, pause=0.02)

    def exit_code(self):
        self.players()
        return self.process.wait(TIMEOUT)

    def kill(self):
        if self.process.poll() is None:
            self.process.suspend()  # so that it starts no player that goes uncounted
            self.players()
            self.process.kill()
            self.process.wait()

    def strays(self, grace=10):
        """List the trainer's descendants that are still alive `grace` seconds after it ended."""
        deadline = time.monotonic() + grace
        while (alive := list(filter(_is_alive, self._descendants))) and time.monotonic() < deadline:
            time.sleep(0.02)
        return alive


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
