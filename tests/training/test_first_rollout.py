import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.support.quizzes import Quizzes, echo, quiz_settings
from tests.support.wire import ROOT
from trainers import api
from trainers.errors import SettingsError
from trainers.events import Played, Updated
from trainers.networks import xla_cache
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.first_rollout import UntrainedPolicy
from trainers.training.learner import Learner


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_the_untrained_policy_is_a_network_with_a_blank_head(trainer):
    spec = BehaviorSpec((ObservationSpec((3,)),), ActionSpec(2, (3, 2)))
    settings = BehaviorSettings(trainer_type=trainer, network_settings={"initial_log_sigma": 0.5})
    masks = np.tile([True, False, True, False, False], (4000, 1))
    seen, memory = [np.zeros((4000, 3), np.float32)], np.zeros((4000, 0), np.float32)
    ours = UntrainedPolicy(spec.actions, settings, np.random.default_rng(0))
    decision = ours.decide(seen, masks, memory)
    plan = TrainerPlan("A", spec, settings, np.random.SeedSequence(0))
    network = Learner(plan, TrainerBuilder()).trainer_state.network
    distribution, _ = network.policy(seen, np.float32(masks), memory)
    expected = distribution.log_probs(decision.sampled, decision.actions.discrete)
    np.testing.assert_allclose(decision.log_probs, expected, atol=1e-4)
    np.testing.assert_allclose(
        decision.actions.continuous, network.to_game(decision.sampled), atol=1e-5
    )
    assert decision.sampled.std() == pytest.approx(np.exp(0.5), rel=0.03)
    assert np.bincount(decision.actions.discrete[:, 0]) == pytest.approx([2000, 0, 2000], abs=100)


def weights_after(folder, monkeypatch, *, late, **options):
    """Train, with the trainer built before any step is played, or only after 200."""
    build, played, updates = TrainerBuilder._build, threading.Event(), []

    def delayed(*arguments):
        assert played.wait(60), "nothing was played without a trainer"
        return build(*arguments)

    def watch(event, _):
        if isinstance(event, Played):
            first = first_steps.setdefault("Quiz", event.steps["Quiz"])
            if event.steps["Quiz"] >= first + 200:
                played.set()
        elif isinstance(event, Updated):
            updates.append(event.scalars)
        elif not late and hasattr(event, "export"):
            played.set()
            event.export()

    first_steps = {}
    with monkeypatch.context() as patch:
        patch.setattr(TrainerBuilder, "_build", delayed)
        run = api.train(quiz_settings(folder, **options), env=echo(), callbacks=[watch])
    assert updates[0]["Policy/Lag"] == 0
    return run.checkpoint().brains["Quiz"].arrays


def test_a_start_and_a_resume_act_at_once_and_repeat_however_late_the_trainer_is(
    tmp_path, monkeypatch
):
    results = []
    for late in False, True:
        options = {"late": late, "network": {"normalize": True}}
        weights_after(tmp_path / str(late), monkeypatch, max_steps=1500, **options)
        resume = {"max_steps": 2000, "run": {"resume": True}}
        results.append(weights_after(tmp_path / str(late), monkeypatch, **resume, **options))
    np.testing.assert_equal(*results)


def test_a_resume_plays_its_saved_policy_before_the_trainer_is_built(tmp_path):
    api.train(quiz_settings(tmp_path, max_steps=3000), env=echo())
    rewards = []

    def watch(event, _):
        if isinstance(event, Played):
            rewards.extend(episode.reward for episode in event.episodes)

    settings = quiz_settings(tmp_path, max_steps=3200, run={"resume": True})
    api.train(settings, env=echo(), callbacks=[watch])
    assert np.mean(rewards) > 0.9  # an untrained policy earns 0.5


def test_a_trainer_that_is_refused_after_play_began_leaves_the_run_id_free(tmp_path):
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
