"""What can be checked with no Ray running."""

import importlib
import inspect
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError

from tests.support.quizzes import echo, quiz_settings
from trainers import api
from trainers.distributed import builds, collector
from trainers.distributed.cluster import (
    ClusterError,
    detached_processes,
    loopback_only,
    ray_session,
)
from trainers.distributed.collector import Timestamp
from trainers.distributed.worker import WorkerResult, renumber, worker_settings
from trainers.envs.base import Statistic
from trainers.episodes import Episode
from trainers.errors import MissingPackageError, SettingsError
from trainers.rollout.results import CollectResult, EpisodeKey
from trainers.settings.dump import dump_settings
from trainers.settings.run import EnvSettings, RunSettings

STORED_MODEL = (
    Path(__file__).parents[1] / "end_to_end/stored_runs/format-1/run_checkpoints/000001/0.onnx"
)


def with_workers(folder, game):
    return quiz_settings(folder, top={"env_settings": {"env_path": game, "workers": 2}})


def test_ray_is_imported_only_when_it_is_used():
    code = "import sys, trainers.api; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("services", "if not ray_constants.ENABLE_RAY_CLUSTER:"),
        ("services", "process = ConsolePopen("),
        ("worker", "if ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV:"),
        ("ray_constants", '"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"'),
        ("node", "self.start_api_server("),
        ("node", "self.start_monitor("),
        ("node", "self.start_log_monitor("),
    ],
)
def test_ray_still_uses_the_private_names_that_are_patched(module, use):
    assert use in inspect.getsource(importlib.import_module(f"ray._private.{module}"))


def test_the_patches_are_undone_and_a_missing_name_raises(monkeypatch):
    from ray._private import node, ray_constants, services

    def patched():
        start = node.Node.start_monitor
        return [dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, start, services.ConsolePopen]

    before = patched()
    with loopback_only(), detached_processes():
        assert ray_constants.ENABLE_RAY_CLUSTER is False
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert patched() == before

    monkeypatch.delattr(node.Node, "start_log_monitor")
    with pytest.raises(AttributeError, match="start_log_monitor"), loopback_only():
        pass
    assert patched() == before


def test_a_missing_extra_is_named_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.errors.find_spec", lambda _: None)
    with pytest.raises(MissingPackageError, match=r"pip install \"\.\[ray\]\""):
        api.train(with_workers(tmp_path, "balance"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("game", "options", "cause"),
    [
        (None, {}, "Editor"),
        ("balance", {"env": echo()}, "env="),
        ("./Game", {"side_channels": [object()]}, "side_channels"),
    ],
)
def test_what_cannot_leave_this_process_is_refused(tmp_path, game, options, cause):
    with pytest.raises(SettingsError, match=f"{cause}.*env_settings.workers=0"):
        api.train(with_workers(tmp_path, game), **options)
    assert list(tmp_path.iterdir()) == []


def test_a_cluster_that_does_not_answer_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"answers at {address}"), ray_session(address):
            pass


@pytest.mark.parametrize("address", ["head", "ray://head:10001", "head:99999", "head:", 6379])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ValidationError, match="HOST:PORT"):
        EnvSettings(ray_address=address)


@pytest.mark.parametrize("address", ["auto", "head-1.lan:6379", "127.0.0.1:6379", "[::1]:6379"])
def test_addresses_of_clusters(address):
    assert EnvSettings(ray_address=address).on_cluster


def test_a_run_without_workers_stores_nothing_about_them():
    text = dump_settings(RunSettings())
    assert "workers" not in text
    assert "ray_address" not in text


def test_workers_share_no_seeds_ports_players_episodes_or_groups():
    settings = RunSettings(env_settings=EnvSettings(num_envs=3, seed=2**31 - 1, base_port=6000))
    own = [worker_settings(settings, worker, "Game").env_settings for worker in range(3)]
    assert [each.base_port for each in own] == [6000, 6003, 6006]
    assert [each.seed for each in own] == [2**31 - 1, 99_999, 199_999]

    grouped, alone = EpisodeKey("A", (2, 7), 5), EpisodeKey("A", (0, 1), 6)
    episode = Episode("A", (2, 7), 1.0, 0.0, 10, 0, group=4)
    collected = CollectResult(
        begun={grouped: 4, alone: 0}, finished={grouped: episode}, abandoned=[alone]
    )
    assert renumber(collected, settings, 0) == collected
    second, ids = renumber(collected, settings, 2), 2**49
    grouped, alone = EpisodeKey("A", (8, 7), ids + 5), EpisodeKey("A", (6, 1), ids + 6)
    assert second.begun == {grouped: ids + 4, alone: 0}
    assert second.finished == {grouped: episode._replace(agent=(8, 7), group=ids + 4)}
    assert second.abandoned == [alone]


@pytest.mark.parametrize(("reset", "kept"), [(False, 1), (True, 0)])
def test_a_round_from_before_a_reset_tells_the_next_lesson_nothing(monkeypatch, reset, kept):
    key, episode = EpisodeKey("A", (0, 0), 0), Episode("A", (0, 0), 1.0, 0.0, 10, 0)
    played = CollectResult(finished={key: episode}, statistics=[Statistic("Won", 1)])
    pool = SimpleNamespace(
        send=lambda _: None,
        rounds=lambda _: [(0, WorkerResult("node", played), Timestamp({}, resets=0))],
        replace_lost=list,
    )
    monkeypatch.setattr(collector, "WorkerPool", lambda *_: pool)
    remote = collector.RemoteCollector(with_workers("results", "balance"), Path("logs"))
    if reset:
        remote.reset()
    collected = remote.collect()
    assert (len(collected.finished), len(collected.statistics)) == (kept, kept)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_model_is_sent_without_its_file_and_with_noise_for_each_worker(tmp_path, deterministic):
    file = tmp_path / "given.onnx"
    file.write_bytes(STORED_MODEL.read_bytes())
    model = api.load_policy(file, deterministic=deterministic)
    packed = pickle.loads(pickle.dumps(model.pack()))
    file.unlink()
    seen = [np.zeros((64, *shape), np.float32) for shape in model.observation_shapes.values()]
    masks = np.ones((64, sum(model.actions.branches)), bool)
    memory = np.zeros((64, model.memory_size), np.float32)
    first, again, other = (
        np.hstack(packed.unpack(worker).decide(seen, masks, memory).actions) for worker in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == deterministic


@pytest.fixture
def build(tmp_path):
    for name in (
        "Game_Data/level0",
        "Game_Data/ML-Agents/Timers/a.json",
        "UnityPlayer.so",
        "diary",
    ):
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text(name)
    (tmp_path / "out/Game.x86_64").touch(0o755)
    return tmp_path / "out/Game.x86_64"


def test_a_build_is_sent_once_and_without_its_neighbors(build, tmp_path):
    label, archive = builds.pack_build(build)
    copy = builds.unpack_build(label, lambda: archive, tmp_path / "cache")
    files = {p.relative_to(copy.parent).as_posix() for p in copy.parent.rglob("*") if p.is_file()}
    assert files == {"Game.x86_64", "Game_Data/level0", "UnityPlayer.so"}
    assert copy.stat().st_mode == build.stat().st_mode
    assert builds.unpack_build(label, pytest.fail, tmp_path / "cache") == copy

    (build.parent / "Game_Data/ML-Agents/Timers/a.json").write_text("played")
    assert builds.pack_build(build)[0] == label
    (build.parent / "Game_Data/level0").write_text("rebuilt")
    assert builds.pack_build(build)[0] != label


def test_only_a_unity_build_of_moderate_size_is_sent(build, monkeypatch):
    assert builds.can_send(build)
    assert not builds.can_send(build.with_name("diary"))
    monkeypatch.setattr(builds, "LARGEST_BUILD", 10)
    assert not builds.can_send(build)
