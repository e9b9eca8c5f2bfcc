import shlex
from types import SimpleNamespace

import pytest

from tests.support.outcome import Outcome
from trainers import api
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


@pytest.fixture
def launch(brainyard, monkeypatch):
    """Follow a command line as far as the API, and return what it hands over."""
    calls = []

    def spy(mode):
        def record(settings, **options):
            start = settings.checkpoint_settings
            calls.append(SimpleNamespace(mode=mode, settings=settings, start=start, **options))
            return {}

        return record

    for mode in ("train", "play", "evaluate"):
        monkeypatch.setattr(api, mode, spy(mode))

    def run(line):
        status, _, err = brainyard(line)
        assert status == 0, err
        call = calls.pop()
        call.err = err
        return call

    return run
