import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOISY = r"""
import os
os.write(2, b"WARNING: All log messages before absl::InitializeLog() is called\n")
os.write(2, b"I0000 00:00:1.5 7 port.cc:153] oneDNN custom operations are on.\n")
os.write(2, b"F0000 00:00:1.5 7 guard.cc:36] This processor lacks AVX.\n")
"""


def stderr_of_import(folder, tensorflow):
    (folder / "tensorflow.py").write_text(tensorflow)
    script = f"import sys; sys.path.insert(0, {str(folder)!r}); import trainers.algorithms"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    return result.stderr.splitlines()


def test_banners_are_dropped_and_the_cause_of_a_failure_is_kept(tmp_path):
    lines = stderr_of_import(tmp_path, NOISY + "raise ImportError('no luck')")
    assert lines[0].endswith("This processor lacks AVX.")
    assert lines[-1] == "ImportError: no luck"


@pytest.mark.parametrize("crash", ["os._exit(134)", "os.kill(os.getpid(), 9)"])
def test_a_native_crash_keeps_its_message(tmp_path, crash):
    [line] = stderr_of_import(tmp_path, NOISY + crash)
    assert line.endswith("This processor lacks AVX.")


def test_tensorflows_errors_are_shown_and_its_warnings_are_not(tmp_path):
    logs = """
import logging
logging.getLogger("tensorflow").warning("GPU support is not available on native Windows")
logging.getLogger("tensorflow").warning("The name %s is deprecated.", "tf.Session")
logging.getLogger("tensorflow").error("Out of memory")
"""
    assert stderr_of_import(tmp_path, logs) == ["Out of memory"]
