import os
import subprocess
import sys
from pathlib import Path

import pytest

from trainers.cli.main import main


@pytest.mark.parametrize(
    "words",
    [
        ["check", "~no-such-user/a.yaml"],
        ["report", "~no-such-user/run"],
        ["runs", "~no-such-user/a.onnx"],
        ["export", "a", "--results-dir=~no-such-user"],
    ],
)
def test_an_unknown_home_folder_is_a_plain_error(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as exited:
        main(words)
    assert exited.value.code in (1, 2)


def test_a_run_id_in_another_encoding_is_refused(brainyard):
    status, _, err = brainyard("balance --train --run-id caf\udce9")
    assert (status, "must be UTF-8" in err) == (1, True)
    assert not Path("results").exists()


def test_help_into_a_closed_pipe_prints_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", str(Path(__file__).parents[2] / "learn.py"), "--help"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert result.stderr == b""
