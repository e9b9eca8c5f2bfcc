"""Asking a run to stop at its next safe point, from a script or with a signal."""

import contextlib
import ctypes
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

logger = logging.getLogger(__name__)

INTERRUPTED = "interrupted"  # the reason that Ctrl-C gives
TERMINAL_CLOSED = "the terminal was closed"  # by SIGHUP, or on Windows by a console event
_REASONS: dict[int, str] = {
    getattr(signal, name): reason
    for name, reason in [
        ("SIGINT", INTERRUPTED),
        ("SIGBREAK", INTERRUPTED),
        ("SIGTERM", "terminated"),
        ("SIGHUP", TERMINAL_CLOSED),
    ]
    if hasattr(signal, name)
}
# A launcher that forwards signals delivers one key press twice, within this many seconds.
_ECHO_SECONDS = 0.1
# What a second Ctrl-C does, by `StopRequest.saved`.
_QUITTING = {
    None: "at once",
    False: "without saving. Earlier checkpoints are intact",
    True: "at once. The run is saved",
}


class StopRequest:
    """A flag that any thread may raise. The run then saves, exports and ends."""

    def __init__(self) -> None:
        # Appending is atomic. A lock could deadlock, since signal handlers come here too.
        self._reasons: list[str] = []
        # Whether training has ended, and its last checkpoint is written. None if nothing trains.
        self.saved: bool | None = None

    def request(self, reason: str = "a stop was requested") -> None:
        """Ask the run to stop. The first reason given is the one reported."""
        if reason not in self._reasons:
            self._reasons.append(reason)

    @property
    def reason(self) -> str | None:
        """Why the run should stop, or None if it should go on."""
        return self._reasons[0] if self._reasons else None

    @property
    def by_signal(self) -> bool:
        """Whether a signal has asked for a stop, as Ctrl-C does, even if it was not the first."""
        return not {*_REASONS.values(), TERMINAL_CLOSED}.isdisjoint(self._reasons)


@contextlib.contextmanager
def stop_on_signals(request: StopRequest) -> Iterator[None]:
    """Turn Ctrl-C, termination and a closed terminal into `request`.

    A second Ctrl-C ends the process at once. Only the main thread can receive signals, so
    elsewhere this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(_watching(request))
        stack.enter_context(_waiting_when_console_closes(request))
        for number in _REASONS:
            previous = signal.getsignal(number)
            if previous is signal.SIG_IGN and signal.Signals(number).name == "SIGHUP":
                continue  # started under nohup
            stack.callback(signal.signal, number, previous or signal.SIG_DFL)
            signal.signal(number, lambda received, _: request.request(_REASONS[received]))
        yield


@contextlib.contextmanager
def _watching(request: StopRequest) -> Iterator[None]:
    """Answer signals on a thread, as Python's handlers wait for a long update to return."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    thread = threading.Thread(
        target=_answer_signals, args=(reader, request, terminals), name="signals", daemon=True
    )
    previous = signal.set_wakeup_fd(writer.fileno())
    thread.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.shutdown(socket.SHUT_WR)
        thread.join()
        writer.close()
        reader.close()


def _answer_signals(reader: socket.socket, request: StopRequest, terminals: list[int]) -> None:
    first = None
    while received := reader.recv(1):
        reason = _REASONS.get(received[0])
        if reason is None:
            continue
        _silence_closed(terminals)
        if first is None:
            first = time.monotonic()
            request.request(reason)
            cost = _QUITTING[request.saved]
            logger.info("Stopping at the next safe point. Press Ctrl-C again to quit %s.", cost)
        elif reason == INTERRUPTED and time.monotonic() - first > _ECHO_SECONDS:
            _quit_now(_QUITTING[request.saved])


def discard_output(descriptor: int) -> None:
    """Send all that is written to a descriptor to the null device from now on."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def _silence_closed(terminals: list[int]) -> None:
    """Discard output to a terminal that has gone, where a write would fail and end the save."""
    for descriptor in terminals:
        if not os.isatty(descriptor):
            discard_output(descriptor)


def _quit_now(cost: str) -> None:
    """End the process with no clean-up, which the run folder is built to survive."""
    show_cursor = b"\x1b[?25h" if os.isatty(2) else b""
    with contextlib.suppress(OSError):
        os.write(2, b"%s\nQuit %s.\n" % (show_cursor, cost.encode()))
    os._exit(128 + signal.SIGINT)


@contextlib.contextmanager
def _waiting_when_console_closes(request: StopRequest) -> Iterator[None]:
    """Use the few seconds that Windows gives a program whose console is closed."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            saved = threading.Event()

            def on_event(event: int) -> bool:
                if event in (signal.CTRL_C_EVENT, signal.CTRL_BREAK_EVENT):
                    return False  # these arrive as signals
                request.request(TERMINAL_CLOSED)
                return saved.wait()  # Windows ends the process when this returns

            handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_event)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
            stack.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
            stack.callback(saved.set)
        yield
