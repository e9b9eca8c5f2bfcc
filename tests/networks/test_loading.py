import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
NOISY = r"""
import os
os.write(2, b"WARNING: All log messages before absl::InitializeLog() is called\n")
os.write(2, b"I0000 00:00:1.5 7 port.cc:153] oneDNN custom operations are on.\n")
os.write(2, b"F0000 00:00:1.5 7 guard.cc:36] This processor lacks AVX.\n")
raise ImportError("no luck")
"""


def test_banners_are_dropped_and_the_cause_of_a_failure_is_kept(tmp_path):
    (tmp_path / "tensorflow.py").write_text(NOISY)
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import trainers.algorithms"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    lines = result.stderr.splitlines()
    assert lines[0].endswith("This processor lacks AVX.")
    assert lines[-1] == "ImportError: no luck"
