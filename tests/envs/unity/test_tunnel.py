"""A game on another machine, which reaches the Editor's port through a tunnel."""

import contextlib
import logging
import socket
import subprocess
import threading

import pytest

from tests.support.wire import free_port
from trainers import api
from trainers.envs.standin.executable import write_player


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_game_that_is_started_elsewhere_connects_through_a_tunnel(tmp_path):
    """The relay stands for `ssh -L`: the game knows only its own machine's port."""

    def pump(source, target):
        with source, contextlib.suppress(OSError):  # either end may close first
            while data := source.recv(65536):
                target.sendall(data)

    def relay():
        inner, _ = tunnel.accept()
        outer = socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=pump, args=(outer.dup(), inner.dup()), daemon=True).start()
        pump(inner, outer)

    def start_game(record):
        if "Listening on port" in record.getMessage():
            threading.Thread(target=relay, daemon=True).start()
            build = write_player(tmp_path / "Remote", "balance")
            games.append(subprocess.Popen([build, "--mlagents-port", str(tunnel.getsockname()[1])]))
        return True

    port, games = free_port(), []
    logger = logging.getLogger("trainers.envs.unity.environment")
    with socket.create_server(("127.0.0.1", 0)) as tunnel, pytest.MonkeyPatch.context() as patch:
        patch.setattr(logger, "filters", [start_game])
        patch.setattr(logger, "isEnabledFor", lambda _: True)
        patch.setattr("trainers.api.playing.INSPECTION_SECONDS", 0)
        settings = api.load_settings(overrides={"env_settings.editor_port": port})
        try:
            assert api.inspect_game(settings)["Balance"].actions.continuous == 2
        finally:
            games[0].kill()
            games[0].wait()
