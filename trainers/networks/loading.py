"""Importing TensorFlow without its banners."""

import importlib
import os
import subprocess
import sys
import tempfile

from trainers.networks.xla_cache import enable_cache

STDERR = 2
# Waits for a line or for our death, then copies the file that is its stdout to its stderr.
_RELAY = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.readline()
written = open(1, "rb")
written.seek(0)
banners = (b"WARNING: All log messages before absl", b"I0000 ")
sys.stderr.buffer.writelines(line for line in written if not line.startswith(banners))
"""


def load_tensorflow() -> None:
    """Import it, and pass on all that is written to stderr meanwhile except its notices.

    Its libraries write those as they load, before they read `TF_CPP_MIN_LOG_LEVEL`. One announces
    oneDNN on every processor that has it, and turning that off would halve convolutions' speed.
    Another process passes the rest on, since a native crash ends this one with no cleanup.
    """
    enable_cache()
    with tempfile.TemporaryFile() as written, os.fdopen(os.dup(STDERR), "wb") as stderr:
        relay = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _RELAY],
            stdin=subprocess.PIPE,
            stdout=written,
            stderr=stderr,
            start_new_session=True,
        )
        os.dup2(written.fileno(), STDERR)
        # On a Windows console `sys.stderr` cannot write to a file. Log handlers keep this stream.
        stream = os.fdopen(STDERR, "w", 1, "utf-8", "backslashreplace", closefd=False)
        before, sys.stderr = sys.stderr, stream
        try:
            importlib.import_module("tensorflow")
        finally:
            if sys.stderr is stream:  # or else the live table has taken it over meanwhile
                sys.stderr = before
            os.dup2(stderr.fileno(), STDERR)
            relay.communicate(b"\n")
