import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from trainers.stop import StopRequest, stop_on_signals

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

TRAINER = """
import hashlib, logging, pathlib, signal, sys, time
from trainers.stop import StopRequest, stop_on_signals

logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
signal.signal(signal.SIGHUP, signal.SIG_IGN if "nohup" in sys.argv else signal.SIG_DFL)
request = StopRequest()
if "playing" not in sys.argv:
    request.saved = "saved" in sys.argv
with stop_on_signals(request):
    print("ready", flush=True)
    if "busy" in sys.argv:  # like a long update: no Python runs on this thread
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    while request.reason is None:
        time.sleep(0.01)
    time.sleep(0.5)
    print("saved:", request.reason, flush=True)
"""


@pytest.fixture
def start():
    started = []

    def start(*options, stdout=subprocess.PIPE, stderr=None):
        command = [sys.executable, "-c", TRAINER, *options]
        process = subprocess.Popen(
            command, cwd=Path(__file__).parents[1], stdout=stdout, stderr=stderr, text=True
        )
        started.append(process)
        assert process.stdout is None or process.stdout.readline() == "ready\n"
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_the_first_reason_is_the_one_reported():
    request = StopRequest()
    assert request.reason is None
    request.request("enough")
    request.request("later")
    assert request.reason == "enough"


@posix
@pytest.mark.parametrize(
    ("name", "reason"),
    [("SIGINT", "interrupted"), ("SIGTERM", "terminated"), ("SIGHUP", "the terminal was closed")],
)
def test_a_signal_waits_for_the_safe_point(start, name, reason):
    trainer = start()
    trainer.send_signal(signal.Signals[name])
    assert "Stopping" in trainer.stdout.readline()
    time.sleep(0.15)
    trainer.terminate()  # only a second Ctrl-C cuts the save short
    assert trainer.stdout.read() == f"saved: {reason}\n"
    assert trainer.wait() == 0


@posix
@pytest.mark.parametrize(
    ("stage", "cost"),
    [("new", "without saving"), ("saved", "run is saved"), ("playing", "at once.\n")],
)
def test_a_second_ctrl_c_quits_even_from_inside_a_long_update(start, stage, cost):
    trainer = start("busy", stage, stderr=subprocess.PIPE)
    time.sleep(0.1)
    trainer.send_signal(signal.SIGINT)
    offer = trainer.stdout.readline()
    assert "Ctrl-C again" in offer and cost in offer
    time.sleep(0.15)
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait(20) == 130
    assert cost in trainer.stderr.read()


@posix
def test_nohup_is_respected(start):
    trainer = start("nohup")
    trainer.send_signal(signal.SIGHUP)
    trainer.terminate()
    assert trainer.stdout.read().endswith("saved: terminated\n")


@posix
def test_printing_to_a_closed_terminal_does_not_break_the_save(start):
    window, terminal = os.openpty()
    trainer = start(stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"\n" not in shown:
        shown += os.read(window, 100)
    os.close(window)
    trainer.send_signal(signal.SIGHUP)
    assert trainer.wait(20) == 0


def test_handlers_and_threads_are_left_as_they_were():
    before = signal.getsignal(signal.SIGINT), set(threading.enumerate())
    request = StopRequest()
    with stop_on_signals(request):
        signal.raise_signal(signal.SIGINT)
        assert request.reason == "interrupted"
    assert signal.getsignal(signal.SIGINT) is before[0]
    assert set(threading.enumerate()) <= before[1]


def test_another_thread_leaves_the_handlers_alone():
    def handler_inside():
        with stop_on_signals(StopRequest()):
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor() as pool:
        assert pool.submit(handler_inside).result() is signal.getsignal(signal.SIGINT)


def test_a_closed_console_counts_as_a_signal_where_there_is_no_sighup(monkeypatch):
    monkeypatch.setattr("trainers.stop._REASONS", {})
    request = StopRequest()
    request.request("the terminal was closed")
    assert request.by_signal


def test_ctrl_c_counts_while_a_run_is_already_stopping():
    request = StopRequest()
    request.request("the game was closed")
    assert not request.by_signal
    request.request("interrupted")
    assert (request.reason, request.by_signal) == ("the game was closed", True)
