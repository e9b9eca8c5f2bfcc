"""Weights & Biases and MLflow, with the real libraries and no network."""

import pytest

from tests.support.events import played, started
from tests.support.wire import free_port
from trainers.errors import GameError
from trainers.events import Finished
from trainers.runs.record.recorder import Recorder
from trainers.settings.run import RunSettings
from trainers.summaries import Summaries

REWARD = "Ball/Environment/Cumulative Reward"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)


def track(results, crash=False, **writers):
    settings = RunSettings(
        stats_writers=writers,
        env_settings={"env_args": ["--level", "private-name"]},
        checkpoint_settings={"run_id": "trial"},
    )
    (folder := results / "trial").mkdir()
    with Recorder(folder, settings) as record, Summaries(folder, settings) as summaries:
        play = played({"Ball": 1000}, [2.0]), played({"Ball": 2000}, [5.0])
        for event in started(), *play, started("Late"), Finished("done", complete=True):
            if crash and isinstance(event, Finished):
                raise GameError("It crashed.")
            record(event)
            summaries(event)
    return folder


def test_mlflow_gets_curves_and_settings_in_a_local_store(tmp_path, caplog):
    track(tmp_path, mlflow={})
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{(tmp_path / 'mlflow.db').as_posix()}")
    (run,) = client.search_runs([client.get_experiment_by_name("brainyard").experiment_id])
    history = client.get_metric_history(run.info.run_id, REWARD)
    assert [(each.step, each.value) for each in history] == [(1000, 2), (2000, 5)]
    assert (run.info.run_name, run.info.status) == ("trial", "FINISHED")
    assert run.data.params["behaviors.Late.max_steps"] == "10000"
    assert "private-name" not in str(run.data.params)
    assert "failed" not in caplog.text


def test_a_run_that_crashes_is_marked_as_failed(tmp_path):
    with pytest.raises(GameError):
        track(tmp_path, crash=True, mlflow={})
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{(tmp_path / 'mlflow.db').as_posix()}")
    (run,) = client.search_runs([client.get_experiment_by_name("brainyard").experiment_id])
    assert run.info.status == "FAILED"


def test_wandb_writes_an_offline_run(tmp_path, caplog):
    (log,) = track(tmp_path, wandb={}).glob("wandb/offline-run-*/*.wandb")
    content = log.read_bytes()
    assert content.count(REWARD.encode()) >= 2
    assert b"behaviors.Ball.max_steps" in content and b"private-name" not in content
    assert "failed" not in caplog.text


def test_a_tracker_that_cannot_be_reached_costs_one_warning(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    folder = track(tmp_path, mlflow={})
    assert "hunter2" not in "".join(x.message for x in caplog.records if "trainers" in x.name)
    assert caplog.text.count("The statistics writer 'mlflow' failed") == 1
    assert "Cumulative Reward" in (folder / "metrics.jsonl").read_text()
