import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.quizzes import Quizzes, echo, quiz_settings
from tests.support.wire import ROOT
from trainers import api
from trainers.errors import SettingsError
from trainers.events import Played
from trainers.networks import xla_cache


def test_a_start_and_a_resume_repeat_for_a_seed(tmp_path):
    def weights(folder):
        for steps, resume in (800, False), (1200, True):
            options = {"network": {"normalize": True}, "run": {"resume": resume}}
            run = api.train(quiz_settings(folder, max_steps=steps, **options), env=echo())
        return run.checkpoint().brains["Quiz"].arrays

    np.testing.assert_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_resume_plays_its_saved_policy_from_the_first_step(tmp_path):
    api.train(quiz_settings(tmp_path, max_steps=3000), env=echo())
    rewards = []

    def watch(event, _):
        if isinstance(event, Played):
            rewards.extend(episode.reward for episode in event.episodes)

    settings = quiz_settings(tmp_path, max_steps=3200, run={"resume": True})
    api.train(settings, env=echo(), callbacks=[watch])
    assert np.mean(rewards) > 0.9  # an untrained policy earns 0.5


def test_a_refused_trainer_leaves_the_run_id_free(tmp_path):
    refused = {"behaviors": {"B1": {"network_settings": {"critic_only": [0]}}}}
    with pytest.raises(SettingsError, match="'B1' cannot train: critic_only leaves"):
        api.train(quiz_settings(tmp_path, max_steps=300, top=refused), env=Quizzes(2))
    assert api.train(quiz_settings(tmp_path, max_steps=300), env=echo()).status == "finished"


def test_a_second_launch_uses_the_compiled_update_and_survives_a_damaged_one(tmp_path):
    cache = tmp_path / "my cache"
    config = "default_settings: {max_steps: 100, network_settings: {hidden_units: 8}}"
    (tmp_path / "config.yaml").write_text(config)

    def launch(name):
        words = "config.yaml", "--env=balance", "--seed=1", f"--run-id={name}"
        env = os.environ | {xla_cache.VARIABLE: str(cache), "TF_XLA_FLAGS": ""}
        command = [sys.executable, ROOT / "learn.py", *words]
        subprocess.run(command, cwd=tmp_path, env=env, check=True, capture_output=True)
        (entry,) = cache.glob("xla/*.pb")
        arrays = api.load_run(tmp_path / "results" / name).checkpoint().brains["Balance"].arrays
        return entry, entry.stat().st_mtime_ns, arrays

    entry, written, first = launch("first")
    _, rewritten, second = launch("second")
    assert rewritten == written
    entry.write_bytes(entry.read_bytes()[:1000])
    _, rewritten, third = launch("third")
    assert rewritten > written
    np.testing.assert_equal([second, third], [first, first])


def test_the_cache_keeps_its_newest_sound_entries(tmp_path, monkeypatch):
    monkeypatch.setenv(xla_cache.VARIABLE, str(tmp_path))
    monkeypatch.setattr(xla_cache, "MAX_BYTES", 30)
    folder = xla_cache.cache_folder()
    folder.mkdir()
    for age, name in enumerate(["new", "damaged", "older", "oldest"]):
        (folder / f"{name}.pb").write_bytes(bytes(10))
        xla_cache.add_checksums()
        if name == "damaged":
            (folder / f"{name}.pb").write_bytes(bytes(9))
        os.utime(folder / f"{name}.pb", (1000 - age, 1000 - age))
    xla_cache.clean(folder)
    assert sorted(file.stem for file in folder.iterdir()) == ["new", "new", "older", "older"]
