"""Runs with given curves and settings, written by the real writers but with no training."""

import shutil
import subprocess
from pathlib import Path

import pytest
from onnx import helper

from tests.support.saved_runs import SPEC, checkpoint_of, launch, started
from trainers.events import Finished
from trainers.runs.checkpoints import BehaviorState
from trainers.runs.metrics import PERCENTILES, LessonRow, MetricsWriter, RewardsRow
from trainers.settings.load import load_config
from trainers.settings.overrides import Override, parse_override


def git(*words):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    done = subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(text):
    """Commit `game.txt` in the current folder, and return the hash."""
    git("init", "-q")
    Path("game.txt").write_text(text)
    git("add", "game.txt")
    git("commit", "-qm", "Change the game")
    return git("rev-parse", "HEAD")


def make_run(run_id, rewards=(1, 2), *, seed=1, sets=(), behavior="Walker", lesson=None, **start):
    """Record a launch that has a point every 100 steps and 2 seconds, and saves at its end."""
    start = {"run_id": run_id, **start}
    overrides = [
        *map(
            parse_override, (f"env_settings.seed={seed}", "default_settings.max_steps=1e4", *sets)
        ),
        *(Override(("checkpoint_settings", key), value) for key, value in start.items()),
    ]
    with launch(load_config(overrides=overrides)) as (folder, recorder):
        step = folder.restored.brains[behavior].step if folder.restored else 0
        recorder(started(behavior, step))
        metrics = MetricsWriter(folder.path)
        for reward in rewards:
            step += 100
            when = {"behavior": behavior, "step": step, "seconds": step / 50}
            spread = {rank: reward + (rank - 50) / 50 for rank in PERCENTILES}
            metrics.write(RewardsRow(**when, episodes=10, mean=reward, std=1, percentiles=spread))
            if lesson and step == 100:
                metrics.write(LessonRow(**when, parameter=lesson, lesson=1, explanation=lesson))
        model = helper.make_model(helper.make_graph([], f"seed {seed}", [], []))
        labels = {**recorder.model_metadata(), "behavior": behavior, "step": str(step)}
        helper.set_model_props(model, labels)
        state = BehaviorState(step, SPEC, {}, {}, model.SerializeToString(), None, 0)
        recorder(folder.save(checkpoint_of(**{behavior: state}), {behavior: 1}))
        recorder(Finished("done", complete=True))
    return folder.path


def make_foreign(name):
    """Lay out a folder as `mlagents-learn` does."""
    folder = Path("results", name)
    (folder / "Walker").mkdir(parents=True)
    (folder / "Walker" / "checkpoint.pt").write_bytes(b"")
    (folder / "configuration.yaml").write_text("behaviors: {}")
    return folder
