"""Collecting from the workers of a real Ray, with no learner."""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

from tests.support.ray_node import pull_the_plug, write_build
from tests.support.workers import descendants, running, settings_for, wait_until
from trainers.distributed.cluster import ray_session
from trainers.distributed.collector import LONGEST_LAG, RemoteCollector
from trainers.envs.scenes.catalog import load_scene
from trainers.errors import GameError
from trainers.policies.snapshot import SnapshotPolicy
from trainers.rollout.results import CollectResult
from trainers.rollout.trajectory import TrajectorySpec
from trainers.specs import ObservationSpec
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.learner import Learner

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="these look into processes"),
    pytest.mark.usefixtures("session"),
]

ROOT = Path(__file__).parents[2]
BALANCE = load_scene("balance").behaviors["Balance"]


def gather(collector, enough):
    collected = CollectResult()
    wait_until(lambda: enough(collected), lambda: collected.extend(collector.collect()))
    return collected


def collecting(folder, game, workers=1, **env):
    settings = settings_for(folder, game, workers, **env)
    return contextlib.closing(RemoteCollector(settings, folder / "logs"))


def script(folder, text):
    (folder / "Game").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "Game").chmod(0o755)
    return folder / "Game"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    settings = settings_for(tmp_path_factory.mktemp("unused"), "balance").for_behavior("Balance")
    plan = TrainerPlan("Balance", BALANCE, settings, np.random.SeedSequence(0))
    return Learner(plan, TrainerBuilder()).policy()


def at_version(policy, version):
    snapshot = policy.snapshot._replace(version=version)
    return SnapshotPolicy(snapshot, BALANCE, np.random.default_rng(version + 1))


def test_each_worker_gets_its_own_noise(policy):
    inputs = [np.zeros((4, 8), np.float32)], np.ones((4, 0), bool), np.zeros((4, 0), np.float32)
    packed = policy.pack()
    first, again, other = (packed.unpack(worker).decide(*inputs).sampled for worker in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).all()


def test_workers_apply_commands_and_wait_for_the_learner(tmp_path, policy):
    def players(collected):
        return {key.agent[0] for key in collected.begun}

    def rest():
        wait_until(lambda: all(c.future.done() for k in collector._pool.workers for c in k.calls))

    def trajectories_wait():
        rest()
        calls = (call for worker in collector._pool.workers for call in worker.calls)
        return any(pickle.loads(call.future.result()).collected.trajectories for call in calls)

    with collecting(tmp_path, "balance", workers=2, num_envs=2) as collector:
        new_behaviors = gather(collector, lambda _: len(collector._latest) == 2).new_behaviors
        assert [(each.behavior, each.agents) for each in new_behaviors] == [("Balance", 12)]
        on_policy = TrajectorySpec(4, buffer_size=256)
        collector.add_behavior("Balance", BALANCE, at_version(policy, 0), on_policy)
        collected = gather(collector, lambda so_far: players(so_far) == {0, 1, 2, 3})
        assert not collected.new_behaviors
        assert len({key.episode for key in collected.begun}) == len(collected.begun)
        assert all(each.rewards.flags.writeable for each in collected.trajectories)

        # However long the learner is away, four rounds wait, each of a batch and a last step.
        rest()
        time.sleep(0.3)
        assert sum(each.steps for each in collector.collect().trajectories) <= 255 + 4 * 24 * 4

        # Rounds from before a reset finish no episode, and very old ones give no trajectory.
        wait_until(trajectories_wait, collector.collect)
        collector.set_policy("Balance", at_version(policy, LONGEST_LAG + 1))
        collector.set_parameters({}, stage=3)
        collector.reset()
        collected = gather(collector, lambda so_far: len(so_far.finished) > 100)
        assert {episode.stage for episode in collected.finished.values()} == {3}
        assert "Environment/Stale Steps/Balance" in {each.name for each in collected.statistics}
        old = [each for each in collected.trajectories if each.versions.max() == 0]
        assert {each.ending for each in old} <= {"interrupted"}  # cut by the reset

        collector.set_policy("Balance", at_version(policy, -1), team=0)
        gather(collector, lambda so_far: any(t.versions.max() == -1 for t in so_far.trajectories))

        wider = replace(BALANCE, observations=(ObservationSpec((9,)),))
        collector.add_behavior("Balance", wider, policy)
        with pytest.raises(GameError, match=r"Worker \d on .*must have the same sensors"):
            gather(collector, lambda _: False)


def test_a_missing_build_is_named_with_its_node(tmp_path):
    with collecting(tmp_path, tmp_path / "Gone") as collector:
        message = rf"Worker 0 on .+ \(127.0.0.1\): There is no Unity build at {tmp_path}/Gone"
        with pytest.raises(GameError, match=message):
            gather(collector, lambda _: False)


def test_a_worker_that_always_dies_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.distributed.collector.MAX_FAILED_STARTS", 2)
    with (
        collecting(tmp_path, script(tmp_path, "kill -9 $PPID")) as collector,
        pytest.raises(GameError, match=r"Worker 1 .*lost before it could play"),
    ):
        gather(collector, lambda _: False)


def test_a_silent_worker_is_killed_with_all_that_its_players_started(tmp_path):
    game = script(tmp_path, "sleep 654 & wait")
    with collecting(tmp_path, game, max_lifetime_restarts=0) as collector:
        players = wait_until(lambda: descendants("sleep 654"), collector.collect)
        (worker,) = collector._pool.workers
        gather(collector, lambda _: collector._latest)
        worker.silent_seconds = 61
        with pytest.raises(GameError, match=r"restarts is 0\.\nIt sent nothing within 60 s"):
            collector._pool.replace_lost()
        wait_until(lambda: not running(players))


def test_no_player_outlives_a_killed_learner(tmp_path):
    code = """
import pathlib, sys
from trainers.distributed.cluster import ray_session
from trainers.distributed.collector import RemoteCollector
from trainers.settings.run import RunSettings
env = {"env_path": sys.argv[1], "workers": 1, "seed": 1}
with ray_session(None, cpus=0):
    collector = RemoteCollector(RunSettings(env_settings=env), pathlib.Path(sys.argv[2]))
    while True:
        collector.collect()
"""
    game = script(tmp_path, "sleep 765 & wait")
    with subprocess.Popen([sys.executable, "-c", code, game, tmp_path]) as learner:
        try:
            players = wait_until(lambda: descendants("sleep 765", learner.pid))
            children = psutil.Process(learner.pid).children(recursive=True)
        finally:
            learner.kill()
    wait_until(lambda: not running(players))
    for helper in running(children):  # Ray's own take a minute to give up
        with contextlib.suppress(psutil.NoSuchProcess):
            helper.kill()


def test_another_node_gets_the_build_and_sends_back_its_logs(tmp_path, policy, caplog, monkeypatch):
    monkeypatch.setattr("trainers.distributed.collector.PENDING_SECONDS", 0.2)
    game = write_build(tmp_path / "build", "balance", "--quit-after", "20")
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-m", "tests.support.ray_node", "1", address]
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with (
        ray_session(address),
        collecting(tmp_path, game, ray_address=address, max_lifetime_restarts=0) as collector,
    ):
        gather(collector, lambda _: "waiting for a node with free CPUs" in caplog.text)
        node = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=ROOT, env=variables)
        try:
            gather(collector, lambda so_far: so_far.new_behaviors)
            (player,) = descendants("--mlagents-port", node.pid)
            assert player.environ()["PYTHONPATH"].startswith(f"{tmp_path}/cache/brainyard/builds/")
            assert collector.package_version == "3.0.0"
            collector.add_behavior("Balance", BALANCE, policy)
            with pytest.raises(GameError, match="Player 0 exited") as failure:
                gather(collector, lambda _: False)
            collector.close()
        finally:
            pull_the_plug(node.pid)
            node.communicate()
    last_line = (tmp_path / "logs/Player-0.log").read_text().splitlines()[-1]
    assert last_line in str(failure.value)
