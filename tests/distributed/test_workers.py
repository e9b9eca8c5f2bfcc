"""Training on the workers of a real Ray."""

import contextlib
import ipaddress
import os
import signal
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import ray

from tests.support.contests import Recall
from tests.support.events import pinned
from tests.support.foreign import foreign_model
from tests.support.quizzes import quiz_settings
from tests.support.workers import descendants, running, settings_for, wait_until
from trainers import api
from trainers.algorithms.imitation.warm_start import Distiller
from trainers.distributed.cluster import ClusterError, ray_session
from trainers.distributed.collector import LONGEST_LAG
from trainers.envs.standin.executable import write_player
from trainers.events import BrainStarted, LessonChanged, Played, Updated
from trainers.settings.run import RunSettings

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="these look into processes"),
    pytest.mark.usefixtures("session"),
]

BEHAVIORS = {"small_wall_height": "SmallWallJump", "big_wall_height": "BigWallJump"}
STEPS = 8000
TINY_MODELS = {"num_models": 2, "model_hidden_units": 8, "model_max_steps": 50, "rollout_length": 2}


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
    ],
)
def test_every_trainer_takes_what_workers_send(tmp_path, game, trainer, hyper):
    seen = train_on_workers(tmp_path, game, trainer_type=trainer, hyperparameters=hyper)
    assert np.isfinite(list(events(seen, Updated)[-1].scalars.values())).all()


def test_an_ensemble_does_not_follow_its_models_errors_away_from_a_solved_task(tmp_path):
    game = write_player(tmp_path / "Game", "tests.support.pitfalls:Perch")
    hyper = TINY_MODELS | {"steps_per_round": 1000, "max_updates": 10, "vote_length": 5}
    hyper |= {"batch_size": 64, "buffer_size": 256, "model_max_steps": 200, "learning_rate": 3e-3}
    seen = train_on_workers(tmp_path, game, trainer_type="ensemble", hyperparameters=hyper)
    rounds = [event.scalars for event in events(seen, Updated)]
    assert np.isfinite(list(rounds[-1].values())).all()
    assert sum(each.get("Ensemble/Updates Tried", 0) for each in rounds) > 0
    assert sum(each.get("Ensemble/Updates Accepted", 0) for each in rounds) == 0


def test_an_imported_model_plays_on_workers_and_is_exported_at_an_early_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(Distiller, "learn", lambda *_: None)  # or one update could be enough
    chosen = []

    def watch(event, control):
        if isinstance(event, Updated):
            chosen.extend(event.discrete_actions.ravel())
            control.stop()

    game = write_player(tmp_path / "Game", "tests.support.contests:Recall")
    foreign = foreign_model(Recall.behaviors["Recall"], tmp_path)
    settings = settings_for(tmp_path, game).changed("default_settings", init_path=str(foreign))
    run = api.train(settings, callbacks=[watch])
    assert (run.status, set(chosen)) == ("stopped", {1})  # an untrained copy chooses either
    assert run.models()["Recall"].read_bytes() == foreign.read_bytes()


def test_a_ray_that_was_not_asked_for_is_left_alone():
    with pytest.raises(ClusterError, match="already connected"), ray_session("127.0.0.1:1"):
        pass
    assert ray.is_initialized()
