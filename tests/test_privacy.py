"""Libraries that would report their use are told not to."""

import os
import subprocess
import sys

import pytest

# It ends just before the import, so that even the control never starts the uploader.
SCRIPT = """
import os, sys

class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Spy())
import {}
"""


@pytest.mark.parametrize(
    ("module", "found"), [("trainers.policies.snapshot", "1"), ("onnxruntime", "None")]
)
def test_onnx_runtime_is_first_imported_with_its_telemetry_off(pytestconfig, module, found):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", SCRIPT.format(module)]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath, env=env).split() == [
        found.encode()
    ]
