"""Workers on a real Ray, which all these tests share."""

import contextlib
import ipaddress
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import ray

from tests.support.events import pinned
from tests.support.quizzes import quiz_settings
from tests.support.ray_node import pull_the_plug, write_build
from trainers import api
from trainers.distributed import pool
from trainers.distributed.cluster import ClusterError, ray_session
from trainers.distributed.collector import LONGEST_LAG, RemoteCollector
from trainers.envs.scenes.catalog import load_scene
from trainers.errors import GameError
from trainers.events import BrainStarted, LessonChanged, Played, Updated
from trainers.rollout.policy import SnapshotPolicy
from trainers.rollout.trajectory import CollectResult, TrajectorySpec
from trainers.settings.run import RunSettings
from trainers.specs import ObservationSpec
from trainers.training.builder import TrainerBuilder, TrainerPlan
from trainers.training.learner import Learner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these look into processes")

ROOT = Path(__file__).parents[2]
BEHAVIORS = {"small_wall_height": "SmallWallJump", "big_wall_height": "BigWallJump"}
BALANCE = load_scene("balance").behaviors["Balance"]
STEPS = 8000
TIMEOUT = 120  # seconds, after which a test that waits has failed


@pytest.fixture(scope="module", autouse=True)
def session():
    """A Ray with no CPUs, which only workers of a cluster ask for. It must ignore RAY_ADDRESS."""
    before = set(psutil.Process().children(recursive=True))
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "not an address")
        with ray_session(None, cpus=0):
            patch.undo()
            yield SimpleNamespace(before=before, handler=handler)


def running(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(alive, processes))


def descendants(word, ancestor=None):
    found = []
    for process in running(psutil.Process(ancestor).children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if word in " ".join(process.cmdline()) else []
    return found


def wait_until(condition, meanwhile=lambda: time.sleep(0.05)):
    deadline = time.monotonic() + TIMEOUT
    while not (found := condition()):
        assert time.monotonic() < deadline
        meanwhile()
    return found


def gather(collector, enough):
    collected = CollectResult()
    wait_until(lambda: enough(collected), lambda: collected.extend(collector.collect()))
    return collected


def settings_for(folder, game, workers=1, **env):
    env = {"env_path": str(game), "workers": workers, "seed": 1, "base_port": 21_000} | env
    return quiz_settings(folder, top={"env_settings": env})


def collecting(folder, game, workers=1, **env):
    settings = settings_for(folder, game, workers, **env)
    return contextlib.closing(RemoteCollector(settings, folder / "logs"))


def script(folder, text):
    (folder / "Game").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "Game").chmod(0o755)
    return folder / "Game"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, session):
    """Two behaviors that pass a lesson each on two workers, one of which is killed on the way."""

    def lessons(behavior):
        criteria = {
            "measure": "reward",
            "behavior": behavior,
            "threshold": 0.55,
            "min_lesson_length": 100,
        }
        first = {"name": "low", "value": 0.4, "completion_criteria": criteria}
        return {"curriculum": [first, {"name": "high", "value": 1.0}]}

    top = {
        "env_settings": {"env_path": "wall-jump", "workers": 2, "seed": 1},
        "environment_parameters": {name: lessons(behavior) for name, behavior in BEHAVIORS.items()},
    }
    hyper = {"buffer_size": 512, "beta": 0.01}
    folder = tmp_path_factory.mktemp("results")
    settings = quiz_settings(folder, top=top, hyper=hyper, max_steps=200_000, time_horizon=32)
    seen = SimpleNamespace(events=[], episodes=Counter(), sockets=[], libraries=[], commands=[])
    seen.last_lessons = None

    def look_and_kill():
        ours = {psutil.Process(), *running(psutil.Process().children(recursive=True))}
        for process in ours - session.before:
            with contextlib.suppress(psutil.NoSuchProcess):
                seen.sockets += process.net_connections()
                seen.commands.append(" ".join(process.cmdline()))
        workers = descendants("ray::Worker")
        for process in (*workers, psutil.Process()):
            seen.libraries.append(" ".join(each.path for each in process.memory_maps()))
        workers[0].kill()

    def watch(event, control):
        if not isinstance(event, Played):
            seen.events.append(pinned(event))
            return
        seen.episodes.update((each.agent[0], each.stage) for each in event.episodes)
        if not seen.libraries and {player for player, _ in seen.episodes} == {0, 1}:
            look_and_kill()
        if seen.episodes[2, 2]:  # count from the lessons that are scored, whenever they begin
            seen.last_lessons = seen.last_lessons or min(event.steps.values())
            if min(event.steps.values()) > seen.last_lessons + STEPS:
                control.stop()

    seen.run, seen.settings = api.train(settings, callbacks=[watch]), settings
    return seen


def events(trained, kind):
    return [event for event in trained.events if isinstance(event, kind)]


def test_two_behaviors_learn_through_lessons_and_the_loss_of_a_worker(trained, tmp_path):
    assert {event.parameter for event in events(trained, LessonChanged)} == set(BEHAVIORS)
    assert trained.episodes[2, 2]  # the replacement played the last lessons
    assert sorted(event.behavior for event in events(trained, BrainStarted)) == sorted(
        BEHAVIORS.values()
    )
    wait_until(lambda: not descendants("ray::Worker"))

    untrained = {
        event.behavior: tmp_path / event.behavior for event in events(trained, BrainStarted)
    }
    for event in events(trained, BrainStarted):
        untrained[event.behavior].write_bytes(event.export())
    control = trained.settings.changed("checkpoint_settings", models=untrained)
    scores, chance = (api.evaluate(each, episodes=300) for each in (trained.settings, control))
    assert min(score.mean for score in scores.values()) > 0.8
    assert max(score.mean for score in chance.values()) < 0.5


def test_lag_is_logged_and_corrected_for_only_while_there_are_workers(trained):
    lags = [event.scalars["Policy/Lag"] for event in events(trained, Updated)]
    assert 0 < np.mean(lags) < LONGEST_LAG
    assert all(event.settings.threaded for event in events(trained, BrainStarted))

    stored = trained.run.settings.changed("checkpoint_settings", resume=True)
    alone = stored.changed("env_settings", workers=0).changed("default_settings", max_steps=STEPS)
    resumed = SimpleNamespace(events=[])
    api.train(alone, callbacks=[lambda event, _: resumed.events.append(pinned(event))])
    started = events(resumed, BrainStarted)
    assert [(each.step > STEPS, each.settings.threaded) for each in started] == [(True, False)] * 2


def test_a_local_ray_keeps_to_loopback_and_leaves_sigterm_alone(trained, session):
    assert sum(each.status == psutil.CONN_LISTEN for each in trained.sockets) >= 5
    ends = {end.ip for each in trained.sockets for end in (each.laddr, each.raddr) if end}
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends)
    # This is the process that reports usage and probes for clouds.
    assert not [command for command in trained.commands if "dashboard.py" in command]
    assert signal.getsignal(signal.SIGTERM) is session.handler


def test_a_closed_terminal_does_not_end_ray_before_the_run_has_saved():
    servers = [*descendants("raylet/raylet"), *descendants("gcs/gcs_server")]
    assert len(servers) >= 2
    assert os.getsid(0) not in {os.getsid(each.pid) for each in servers}


def test_only_the_learner_loads_tensorflow(trained):
    assert ["tensorflow" in paths for paths in trained.libraries] == [False, False, True]


def train_on_workers(folder, game, **behavior):
    behavior = {"max_steps": 3000, "network_settings": {"hidden_units": 8}} | behavior
    settings = RunSettings.model_validate(
        dict(settings_for(folder, game, workers=2)) | {"default_settings": behavior}
    )
    seen = SimpleNamespace(events=[])
    run = api.train(settings, callbacks=[lambda event, _: seen.events.append(pinned(event))])
    assert run.status == "finished"
    assert events(seen, Updated)
    return seen


def test_self_play_on_workers_changes_sides_and_learns_from_no_opponent(tmp_path):
    self_play = {"team_change": 1500, "save_steps": 500, "swap_steps": 500}
    hyper = {"batch_size": 64, "buffer_size": 512}
    seen = train_on_workers(
        tmp_path, "tennis", self_play=self_play, hyperparameters=hyper, max_steps=8000
    )
    played = events(seen, Played)
    assert len({each.ratings.get("Tennis") for each in played}) > 2
    sides = [{episode.agent[1] % 2 for episode in each.episodes} for each in played]
    assert set().union(*sides) == {0, 1}
    assert max(map(len, sides)) == 1
    # Opponents act as version -1, so their steps would be older with every update.
    assert events(seen, Updated)[-1].scalars["Policy/Lag"] < LONGEST_LAG


@pytest.mark.parametrize(
    ("game", "trainer", "hyper"),
    [
        ("balance", "ppo", {"buffer_size": 10_240}),  # more than the run has
        ("dungeon", "poca", {"batch_size": 64, "buffer_size": 512}),
        ("balance", "sac", {"steps_per_update": 20}),
        ("balance", "ensemble", {"steps_per_round": 1000, "max_updates": 1}),
    ],
)
def test_every_trainer_takes_what_workers_send(tmp_path, game, trainer, hyper):
    seen = train_on_workers(tmp_path, game, trainer_type=trainer, hyperparameters=hyper)
    assert np.isfinite(list(events(seen, Updated)[-1].scalars.values())).all()


def test_a_ray_that_was_not_asked_for_is_left_alone():
    with pytest.raises(ClusterError, match="already connected"), ray_session("127.0.0.1:1"):
        pass
    assert ray.is_initialized()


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
        new_behaviors = gather(
            collector, lambda _: all(k.latest for k in collector._pool.workers)
        ).new_behaviors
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
    monkeypatch.setattr(pool, "MAX_FAILED_STARTS", 2)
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
        gather(collector, lambda _: worker.latest)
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
    monkeypatch.setattr(pool, "PENDING_SECONDS", 0.2)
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
