"""What the record keeps of the user's project."""

from pathlib import Path

import pytest

from tests.support.experiments import git
from trainers import api
from trainers.errors import SettingsError
from trainers.runs.record.recorder import Recorder
from trainers.settings.run import RunSettings


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(**start):
    settings = RunSettings(
        default_settings={"trainer_type": "mine:Trainer"}, checkpoint_settings=start
    )
    (folder := Path("results/ppo")).mkdir(parents=True, exist_ok=True)
    with Recorder(folder, settings):
        return api.load_run(folder)


def test_a_clean_project_can_be_required_and_untracked_sources_are_kept():
    Path("Agent.cs").write_text("class Agent {}")
    for words in ["init"], ["add", "."], ["commit", "-m", "Begin"]:
        git(*words)
    assert record(require_clean=True).record.latest.plugins == {"trainer mine:Trainer": "mine"}

    Path("new").mkdir()
    files = {"reward.py": "x = 1", "secrets.yaml": "a: b"}
    for name, text in (files | {"big.json": "0" * 300_000, "art.png": ""}).items():
        Path("new", name).write_text(text)
    with pytest.raises(SettingsError, match="has untracked files: new/"):
        record(require_clean=True)
    run = record()
    assert run.record.latest.git.kept == ["new/reward.py"]
    assert (run.path / "run_secrets/1/untracked/new/reward.py").read_text() == "x = 1"
    Path("Agent.cs").write_text("class Other {}")
    with pytest.raises(SettingsError, match=r"tracked files in .* have changed"):
        record(require_clean=True)
