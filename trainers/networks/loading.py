"""Importing TensorFlow without its banners."""

import importlib
import os
import re
import tempfile

STDERR = 2
BANNER = re.compile(rb"WARNING: All log messages before absl|I0000 ")


def load_tensorflow() -> None:
    """Import it, and pass on all that is written to stderr meanwhile except its notices.

    Its libraries write those as they load, before they read `TF_CPP_MIN_LOG_LEVEL`. One announces
    oneDNN on every processor that has it, and turning that off would halve convolutions' speed.
    """
    with tempfile.TemporaryFile() as written, os.fdopen(os.dup(STDERR), "wb") as stderr:
        os.dup2(written.fileno(), STDERR)
        try:
            importlib.import_module("tensorflow")
        finally:
            os.dup2(stderr.fileno(), STDERR)
            written.seek(0)
            stderr.writelines(line for line in written if not BANNER.match(line))
