"""Builds as separate processes: launching, failing, restarting and ending."""

import contextlib
import itertools
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from tests.support.driving import next_step, play, wait_until, zero_actions
from tests.support.scripted_player import journal, write_scripted_player
from tests.support.wire import ROOT, free_port
from trainers.envs.base import GameClosed, PlayerLost, PlayerStep
from trainers.envs.launch import open_environment
from trainers.envs.standin.executable import write_player
from trainers.envs.unity import environment
from trainers.envs.unity.channels import parameter_records
from trainers.errors import GameError, SettingsError
from trainers.settings.parameters import Constant
from trainers.settings.run import EngineSettings, RunSettings


@pytest.fixture
def impatient_close(monkeypatch):
    monkeypatch.setattr(environment, "_QUIT_SECONDS", 0.1)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until_started(folder, player=0, lives=1):
    """Wait without polling, since only a trainer that polls gives up on a player."""
    wait_until(lambda: len(journal(folder, player)) >= lives)


def first(events, kind, player=0):
    return next(event for event in events if isinstance(event, kind) and event.player == player)


def port_of(life):
    return int(life["arguments"][life["arguments"].index("--mlagents-port") + 1])


def test_players_get_arguments_seeds_and_ports_of_their_own(tmp_path, launch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        players = launch(
            write_scripted_player(tmp_path),
            engine=EngineSettings(no_graphics_monitor=True),
            num_envs=2,
            base_port=port,
            env_args=("--level", "a b"),
        )
        events = play(players)
        first(events, PlayerStep, 0), first(events, PlayerStep, 1)

    [zero], [one] = journal(tmp_path, 0), journal(tmp_path, 1)
    assert port < port_of(zero) < port_of(one)
    assert (zero["seed"], one["seed"]) == (7, 8)
    assert "-nographics" not in zero["arguments"]
    log = str(tmp_path / "logs" / "Player-1.log")
    assert one["arguments"] == [
        *["-nographics", "-batchmode", "--mlagents-port", str(port_of(one))],
        *["-logFile", log, "--level", "a b"],
    ]


def test_two_trainers_run_side_by_side(tmp_path, launch):
    port, folders = free_port(), [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    trainers = [launch(write_scripted_player(folder), base_port=port) for folder in folders]
    assert [next_step(trainer).player for trainer in trainers] == [0, 0]
    assert len({port_of(journal(folder)[0]) for folder in folders}) == 2


def test_the_users_own_log_file_is_kept_and_quoted(tmp_path, launch):
    arguments = ("-logfile", str(tmp_path / "mine-0.log"))
    players = launch(write_scripted_player(tmp_path, "exit-at-start"), env_args=arguments)
    with pytest.raises(GameError, match="No display found"):
        next_step(players)
    assert "-logFile" not in journal(tmp_path)[0]["arguments"]


@pytest.mark.parametrize(
    ("fate", "timeout", "message"),
    [
        ("exit-at-start", 60, r"(?s)exited at start \(exit code 3\).*libgame.*No display found$"),
        ("never-connect", 0.3, "never connected within 0.3 s"),
        ("no-agents", 1.5, "connected, but no agent asked for a decision"),
        ("future-protocol", 60, "protocol version '2.0.0'.*incompatible"),
    ],
)
@pytest.mark.usefixtures("with_frequent_checks")
def test_a_build_that_cannot_start_names_the_cause(tmp_path, launch, fate, timeout, message):
    players = launch(write_scripted_player(tmp_path, fate), timeout_wait=timeout)
    until_started(tmp_path)
    with pytest.raises(GameError, match=message):
        next_step(players)
    players.close()
    [life] = journal(tmp_path)
    assert is_gone(life["pid"])


@pytest.mark.parametrize(
    ("fate", "cause"),
    [("crash", "exited (exit code 9)"), ("quit", "exited (exit code 0)"), ("hang", "hung")],
)
@pytest.mark.usefixtures("with_frequent_checks")
def test_a_failed_player_is_replaced_alone(tmp_path, launch, fate, cause):
    players = launch(write_scripted_player(tmp_path, fate), num_envs=2, timeout_wait=1.5)
    players.set_parameters({"height": Constant(value=1), "wind": Constant(value=5)})
    until_started(tmp_path, 0), until_started(tmp_path, 1)
    counts, losses = {0: [], 1: []}, []
    for event in play(players):
        if isinstance(event, PlayerLost):
            losses.append(event)
            until_started(tmp_path, lives=2)
            continue
        counts[event.player].append(event.behaviors[0].decisions.observations[0].item())
        if event.player == 0 and len(counts[0]) == 1:
            players.set_parameters({"height": Constant(value=2)})
        if len(counts[0]) >= 4 and counts[1]:
            break

    [lost] = losses
    assert lost.player == 0
    assert cause in lost.cause
    assert counts[0][:4] == [0, 1, 0, 1]
    assert counts[1] == list(range(len(counts[1])))
    old, new = journal(tmp_path)
    assert is_gone(old["pid"])
    current = parameter_records({"height": Constant(value=2), "wind": Constant(value=5)})
    assert bytes.fromhex(new["opening"]).endswith(current)
    assert new["seed"] not in (old["seed"], journal(tmp_path, 1)[0]["seed"])
    assert (tmp_path / "logs" / "Player-0-prev.log").read_text() == "Life 0 begins\n"


def test_others_play_on_while_one_hangs(tmp_path, launch, impatient_close):
    events = play(launch(write_scripted_player(tmp_path, "hang"), num_envs=2))
    first(events, PlayerStep), first(events, PlayerStep)
    assert {(type(e), e.player) for e in itertools.islice(events, 50)} == {(PlayerStep, 1)}


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "--restarts-rate-limit-n is 1 in 60 s"),
        ({"restarts_rate_limit_n": -1, "max_lifetime_restarts": 1}, "lifetime-restarts is 1"),
    ],
)
def test_restarts_run_out(tmp_path, launch, limits, message):
    players = launch(write_scripted_player(tmp_path, "crash", "exit-at-start"), **limits)
    with pytest.raises(GameError, match=f"no restarts left: .*{message}"):
        list(play(players))
    assert len(journal(tmp_path)) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_on_macos_a_build_killed_at_its_first_start_is_taken_as_quarantined(
    tmp_path, launch, monkeypatch
):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    (build := tmp_path / "My Game.app/Contents/MacOS/Game").parent.mkdir(parents=True)
    build.write_text("#!/bin/sh\nkill -9 $$\n")
    build.chmod(0o755)
    advice = r"(?s)signal 9.*xattr -dr com.apple.quarantine '.*/My Game.app'$"
    with pytest.raises(GameError, match=advice):
        next_step(launch(build))


@pytest.mark.skipif(sys.platform in ("win32", "darwin"), reason="needs SIGKILL to mean a kill")
def test_a_player_killed_while_it_starts_is_replaced(tmp_path, launch, either_server):
    players = launch(write_scripted_player(tmp_path))
    until_started(tmp_path)
    time.sleep(0.2)  # so that its greeting is left waiting on the port
    psutil.Process(journal(tmp_path)[0]["pid"]).kill()
    events = play(players)
    assert "signal 9" in first(events, PlayerLost).cause
    assert first(events, PlayerStep).behaviors[0].decisions.observations[0].item() == 0


def test_a_step_is_void_once_its_player_is_lost(tmp_path, launch, either_server):
    players = launch(write_scripted_player(tmp_path))
    step = next_step(players)
    psutil.Process(journal(tmp_path)[0]["pid"]).kill()
    assert isinstance(next_step(players), PlayerLost)
    players.act(0, zero_actions(step))
    assert next_step(players).behaviors[0].decisions.observations[0].item() == 0


def test_the_trainers_own_delays_do_not_count_against_a_player(tmp_path, launch):
    players = launch(write_scripted_player(tmp_path), timeout_wait=1)
    until_started(tmp_path)
    time.sleep(1.2)
    step = next_step(players)
    assert players.poll(1.2) == []
    players.act(0, zero_actions(step))
    assert isinstance(next_step(players), PlayerStep)


def test_silence_counts_while_the_trainer_is_busy(tmp_path, launch, monkeypatch):
    monkeypatch.setattr(environment, "_CHECK_SECONDS", 0.01)
    players = launch(write_scripted_player(tmp_path, "hang"), timeout_wait=3600)
    for _ in range(2):
        players.act(0, zero_actions(next_step(players)))
    an_hour_on = SimpleNamespace(monotonic=lambda: time.monotonic() + 3601)
    monkeypatch.setattr(environment, "time", an_hour_on)
    assert "hung" in next_step(players).cause


def test_a_call_made_while_the_trainer_was_busy_is_in_time(tmp_path, launch, monkeypatch):
    players = launch(write_scripted_player(tmp_path), timeout_wait=3600)
    players.act(0, zero_actions(next_step(players)))
    time.sleep(0.2)
    an_hour_on = SimpleNamespace(monotonic=lambda: time.monotonic() + 3601)
    monkeypatch.setattr(environment, "time", an_hour_on)
    assert isinstance(next_step(players), PlayerStep)


def test_closing_asks_players_to_quit_and_leaves_nothing_behind(tmp_path, launch, either_server):
    def resources():
        me = psutil.Process()
        sockets = {link.laddr for link in me.net_connections() if link.laddr}
        files = {(file.path, file.fd) for file in me.open_files()}  # not how far each is written
        return {*threading.enumerate(), *me.children(), *files, *sockets}

    before = resources()
    players = launch(write_scripted_player(tmp_path), num_envs=2)
    waiting = set()
    while len(waiting) < 2:
        waiting.update(step.player for step in players.poll(1))
    players.act(0, {})  # one is in mid-step, and the other waits
    players.close()
    players.close()
    assert all(journal(tmp_path, player)[0]["quit_when_asked"] for player in (0, 1))
    with contextlib.suppress(AssertionError):  # the next line names what is left
        wait_until(lambda: resources() <= before)
    assert resources() - before == set()


def test_closing_kills_a_player_that_hangs_and_its_children(tmp_path, launch, impatient_close):
    players = launch(write_scripted_player(tmp_path, "hang"))
    for _ in range(2):
        players.act(0, zero_actions(next_step(players)))
    wait_until(lambda: "helper" in journal(tmp_path)[0])
    players.close()
    [life] = journal(tmp_path)
    wait_until(lambda: is_gone(life["pid"]) and is_gone(life["helper"]))


TRAINER = """
import pathlib, sys
from tests.support.driving import play
from trainers.envs.unity.environment import UnityPlayers
from trainers.settings.run import EngineSettings, RunSettings, EnvSettings
env = EnvSettings(env_path=sys.argv[1], base_port=int(sys.argv[2]))
list(play(UnityPlayers(env, EngineSettings(), log_dir=pathlib.Path(sys.argv[3]))))
"""


@pytest.mark.parametrize("suspended", [False, True])
def test_no_player_outlives_a_killed_trainer(tmp_path, suspended):
    arguments = [write_scripted_player(tmp_path, "hang"), str(free_port()), tmp_path]
    with subprocess.Popen([sys.executable, "-c", TRAINER, *arguments], cwd=ROOT) as trainer:
        try:
            wait_until(lambda: any("helper" in life for life in journal(tmp_path)))
            family = [child.pid for child in psutil.Process(trainer.pid).children(recursive=True)]
            [life] = journal(tmp_path)
            if suspended:
                psutil.Process(life["pid"]).suspend()
        finally:
            trainer.kill()
    assert {life["pid"], life["helper"]} <= set(family)
    wait_until(lambda: all(map(is_gone, family)))


def test_the_editor_is_a_single_player(launch):
    with pytest.raises(SettingsError, match="--num-envs needs a build"):
        launch(None, num_envs=2)


def test_a_file_that_is_not_a_program_cannot_start(tmp_path, launch):
    build = tmp_path / "game.exe"
    build.write_bytes(b"MZ but no more")
    build.chmod(0o755)
    children = psutil.Process().children()
    with pytest.raises(GameError, match=r"Cannot start .*game\.exe"):
        launch(build)
    assert psutil.Process().children() == children


def test_closing_a_game_that_is_only_being_watched_ends_the_run(tmp_path):
    build = write_player(tmp_path / "Game", "balance", "--quit-after", "3")
    env = {"env_path": str(build), "base_port": free_port(), "seed": 1}
    settings = RunSettings(env_settings=env, checkpoint_settings={"inference": True})
    with (
        closing(open_environment(settings, log_dir=tmp_path)) as players,
        pytest.raises(GameClosed),
    ):
        for _ in range(10):
            step = next_step(players)
            players.act(step.player, zero_actions(step))
