import sys
from contextlib import ExitStack, closing
from types import ModuleType

import pytest

from tests.support.wire import free_port
from trainers.envs.unity.environment import UnityPlayers
from trainers.settings.run import EngineSettings, EnvSettings


@pytest.fixture(params=["completion queue", "threads"])
def either_server(request, monkeypatch):
    """Run a test on both gRPC servers: the second as if grpcio had dropped a private name."""
    if request.param == "threads":
        monkeypatch.delitem(sys.modules, "trainers.envs.unity.completion_queue", raising=False)
        monkeypatch.setitem(sys.modules, "grpc._cython.cygrpc", ModuleType("cygrpc"))
    return request.param


@pytest.fixture
def launch(tmp_path):
    """Open `UnityPlayers` on free ports, and close them after the test."""
    with ExitStack() as stack:

        def open_players(build, *, engine=None, side_channels=(), **settings):
            settings = {"base_port": free_port(), "editor_port": free_port(), "seed": 7} | settings
            players = UnityPlayers(
                EnvSettings(env_path=build and str(build), **settings),
                engine or EngineSettings(),
                log_dir=tmp_path / "logs",
                side_channels=side_channels,
            )
            return stack.enter_context(closing(players))

        yield open_players
