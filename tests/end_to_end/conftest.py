import pytest

from tests.end_to_end.editor import pressing_play
from tests.support.outcome import Outcome
from trainers.cli.main import main

CONFIG = """\
default_settings:
  max_steps: 600
  summary_freq: 200
  time_horizon: 16
  hyperparameters: {batch_size: 32, buffer_size: 128, num_epoch: 1}
  network_settings: {hidden_units: 8, num_layers: 1, normalize: true}
env_settings: {seed: 1}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with a tiny `config.yaml` in it."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "config.yaml").write_text(CONFIG)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def brainyard(capsys):
    """Run a command line in this process. With `editor`, that game connects as the Editor."""

    def run(*words, editor=None):
        if editor:
            with pressing_play(editor) as port:
                return run(*words, f"--set=env_settings.editor_port={port}")
        status = 0
        try:
            main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
