"""Weights & Biases and MLflow, with the real libraries and no network."""

import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.events import played, started
from tests.support.wire import ROOT, free_port
from trainers.envs.base import Statistic
from trainers.errors import GameError
from trainers.events import Finished
from trainers.runs.record.recorder import Recorder
from trainers.settings.run import RunSettings
from trainers.summaries import Summaries

REWARD = "Ball/Environment/Cumulative Reward"
OUR_TAGS = "Ball/Environment/", "Ball/Policy/", "Ball/Time/"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def started_together(tmp_path_factory):
    """The results folder of two runs that began at the same moment, and their stderr."""
    folder = tmp_path_factory.mktemp("results")
    script = (
        "import sys, pathlib, mlflow; from tests.summaries.test_trackers import track;"
        "print(flush=True); input();"
        "track(pathlib.Path(sys.argv[1]), run_id=sys.argv[2], mlflow={})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"PYTHONPATH": str(ROOT), "MLFLOW_DISABLE_TELEMETRY": "true"}
    env.pop("MLFLOW_TRACKING_URI", None)
    runs = [
        subprocess.Popen([sys.executable, "-c", script, folder, name], cwd=folder, env=env, **pipes)
        for name in "ab"
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.write(b"\n")
        run.stdin.flush()
    return folder, [run.communicate()[1] for run in runs]


@pytest.fixture
def results(started_together):
    """Making MLflow's tables takes seconds, so tests share a database."""
    return started_together[0]


def track(results, crash=False, statistics=(), run_id="trial", **writers):
    settings = RunSettings(
        stats_writers=writers,
        env_settings={"env_args": ["--level", "private-name"]},
        checkpoint_settings={"run_id": run_id},
    )
    (folder := results / run_id).mkdir()
    with Recorder(folder, settings) as record, Summaries(folder, settings) as summaries:
        own = [Statistic(name, value) for value, name in enumerate(statistics)]
        play = replace(played({"Ball": 1000}, [2.0]), statistics=own), played({"Ball": 2000}, [5.0])
        for event in started(), *play, started("Late"), Finished("done", complete=True):
            if crash and isinstance(event, Finished):
                raise GameError("It crashed.")
            record(event)
            summaries(event)
    return folder


def runs_in(results, name):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{(results / 'mlflow.db').as_posix()}")
    runs = client.search_runs([client.get_experiment_by_name("brainyard").experiment_id])
    return [run for run in runs if run.info.run_name == name]


def test_mlflow_gets_curves_and_settings_in_a_local_store(results, caplog):
    track(results, mlflow={})
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{(results / 'mlflow.db').as_posix()}")
    (run,) = runs_in(results, "trial")
    history = client.get_metric_history(run.info.run_id, REWARD)
    assert [(each.step, each.value) for each in history] == [(1000, 2), (2000, 5)]
    assert (run.info.run_name, run.info.status) == ("trial", "FINISHED")
    assert run.data.params["behaviors.Late.max_steps"] == "10000"
    assert "private-name" not in str(run.data.params)
    assert "failed" not in caplog.text


def test_every_statistic_reaches_mlflow_under_a_key_of_its_own(results, caplog):
    names = [
        "/Goals",
        "Goals",
        "Goals/",
        "a/../b",
        "Wins (red)",
        "Wins [red]",
        "x" * 300,
        "x" * 301,
    ]
    track(results, statistics=names, run_id="odd", mlflow={})
    (run,) = runs_in(results, "odd")
    own = {key: x for key, x in run.data.metrics.items() if not key.startswith(OUR_TAGS)}
    assert sorted(own.values()) == list(range(len(names)))
    assert own["Ball/Goals"] == 1 and "failed" not in caplog.text


def test_runs_that_start_together_share_a_new_database(started_together):
    folder, errors = started_together
    assert [b"failed" in each for each in errors] == [False, False]
    assert [run.info.status for name in "ab" for run in runs_in(folder, name)] == ["FINISHED"] * 2


def test_a_run_that_crashes_is_marked_as_failed(results):
    with pytest.raises(GameError):
        track(results, crash=True, run_id="crash", mlflow={})
    (run,) = runs_in(results, "crash")
    assert run.info.status == "FAILED"


def test_wandb_writes_an_offline_run(tmp_path, caplog):
    (log,) = track(tmp_path, wandb={}).glob("wandb/offline-run-*/*.wandb")
    content = log.read_bytes()
    assert content.count(REWARD.encode()) >= 2
    assert b"behaviors.Ball.max_steps" in content and b"private-name" not in content
    assert "failed" not in caplog.text


def test_wandb_learns_nothing_of_the_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_X_STATS_SAMPLING_INTERVAL", "0.1")
    monkeypatch.setattr(socket, "gethostname", lambda: "my-own-laptop")
    (run,) = track(tmp_path, statistics=["step"], wandb={}).glob("wandb/offline-run-*")
    content = next(run.glob("*.wandb")).read_bytes()
    assert [each.name for each in run.glob("files/*")] == []
    private = b"my-own-laptop", b"requirements.txt", b"proc.memory", b"memory_percent"
    assert [each for each in private if each in content] == []
    assert b"Ball/Game/step" in content


def test_a_tracker_that_cannot_be_reached_costs_one_warning(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    folder = track(tmp_path, mlflow={})
    assert "hunter2" not in "".join(x.message for x in caplog.records if "trainers" in x.name)
    assert caplog.text.count("The statistics writer 'mlflow' failed") == 1
    assert "Cumulative Reward" in (folder / "metrics.jsonl").read_text()
