import shlex

import pytest

from tests.support.outcome import Outcome
from trainers.cli.main import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty folder to work in."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def brainyard(capsys):
    """Run a command line in this process."""

    def run(line):
        status = 0
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code or 0
        return Outcome(status, *capsys.readouterr())

    return run
