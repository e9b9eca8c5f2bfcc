"""The protocol, call by call, with the test in the Editor's place."""

import socket
import struct
import uuid

import grpc
import numpy as np
import psutil
import pytest

from tests.support import wire
from tests.support.driving import PATIENCE, next_step, wait_until, zero_actions
from tests.support.wine import needs_large_sends, needs_socket_owners
from trainers.envs.base import Actions, BehaviorId, GameClosed, PlayerLost, Statistic
from trainers.envs.unity import environment, messages, server
from trainers.envs.unity.channels import STATISTICS, engine_records, parameter_records
from trainers.errors import GameError
from trainers.settings.parameters import Constant
from trainers.settings.run import EngineSettings

# isort: split
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

pytestmark = pytest.mark.usefixtures("either_server")

NAME = "Walker?team=0"
PARAMETERS = [wire.brain(NAME, continuous=1)]


class Editor:
    """A player whose every call the test makes, on the trainer's thread."""

    def __init__(self, players, port):
        self.players, self.port, self.client = players, port, wire.Client(port)

    def send(self, request):
        self.pending = self.client.exchange.future(request)

    def reply(self):
        return self.pending.result(PATIENCE)

    def unreported(self, request):
        """Make a call that the trainer answers by itself."""
        self.send(request)
        wait_until(lambda: self.players.poll(0) or self.pending.done())
        assert self.pending.done() and not self.players.poll(0)
        return self.reply()

    def connect(self, **versions):
        return self.unreported(wire.hello(**versions)), self.unreported(wire.request())

    def walk(self, value=0.0, parameters=PARAMETERS, side_channel=b""):
        self.send(
            wire.step({NAME: [wire.entry(0, wire.floats([value]))]}, parameters, side_channel)
        )
        return next_step(self.players)


@pytest.fixture
def open_editor(launch):
    editors = []

    def open_one(players=None, port=None, **settings):
        port = port or wire.free_port()
        editors.append(Editor(players or launch(None, editor_port=port, **settings), port))
        return editors[-1]

    yield open_one
    for editor in editors:
        editor.client.channel.close()


@pytest.fixture
def editor(open_editor):
    editor = open_editor()
    editor.connect()
    return editor


def statistic(name, value):
    return wire.record(STATISTICS, wire.text(name) + struct.pack("<fi", value, 2))


def test_the_public_server_is_used_only_if_the_other_does_not_load(either_server):
    assert isinstance(environment.create_server(), server.ThreadedServer) == (
        either_server == "threads"
    )


def test_handshake_carries_seed_capabilities_engine_and_parameters(open_editor):
    editor = open_editor(num_areas=3)
    editor.send(wire.hello(package="2.0.1"))
    parameters = {"height": Constant(value=4)}
    editor.players.set_parameters(parameters)
    wait_until(lambda: editor.players.poll(0) or editor.pending.done())
    first, second = editor.reply(), editor.unreported(wire.request())

    assert first.header.status == second.header.status == 200
    start = first.unity_input.rl_initialization_input
    assert (start.seed, start.num_areas, start.communication_version) == (7, 3, "1.5.0")
    assert len(start.capabilities.ListFields()) == 6
    assert not start.capabilities.trainingAnalytics
    assert second.unity_input.rl_input.command == messages.RESET
    opening = engine_records(EngineSettings()) + parameter_records(parameters)
    assert second.unity_input.rl_input.side_channel == opening
    assert editor.players.package_version == "2.0.1"


@pytest.mark.parametrize(("package", "warns"), [("1.9.1-preview", True), ("2.0.0", False)])
def test_a_1x_package_is_warned_about_on_connecting(open_editor, caplog, package, warns):
    open_editor().unreported(wire.hello(package=package, api="1.0.0"))
    assert ("cannot load the .onnx" in caplog.text) == warns


@pytest.mark.parametrize("api", ["0.15.0", "API-13", ""])
def test_old_protocols_are_refused(open_editor, api):
    with pytest.raises(GameError, match="incompatible"):
        open_editor().unreported(wire.hello(api=api))


def test_a_connection_is_accepted_while_the_trainer_is_busy(open_editor):
    """A player stops connecting after 20 seconds, and loading TensorFlow may take longer."""
    grpc.channel_ready_future(open_editor().client.channel).result(PATIENCE)


def test_late_behaviors_teams_and_actions_in_order(editor):
    editor.send(wire.step({NAME: [wire.entry(0, wire.floats([0]))], "Kick?team=1": []}, PARAMETERS))
    assert [part.behavior for part in next_step(editor.players).behaviors] == [("Walker", 0)]
    editor.players.act(0, {})
    editor.reply()

    seen = wire.floats([1, 2])
    entries = {
        NAME: [],
        "Kick?team=1": [wire.entry(4, seen, done=True), wire.entry(9, seen), wire.entry(4, seen)],
        "Kick?team=2": [wire.entry(5, seen, done=True)],
    }
    editor.send(wire.step(entries, [wire.brain(f"Kick?team={t}", 0, [3]) for t in (1, 2)]))
    one, two = sorted(next_step(editor.players).behaviors, key=lambda part: part.behavior)
    assert (one.behavior, list(one.decisions.ids), list(one.endings.ids)) == (
        ("Kick", 1),
        [9, 4],
        [4],
    )
    assert (two.behavior, two.decisions) == (("Kick", 2), None)

    kicks = Actions(np.zeros((2, 0), np.float32), np.array([[2], [1]], np.int32))
    with pytest.raises(ValueError, match="waits for 0 actions"):
        editor.players.act(0, {BehaviorId("Kick", 2): kicks})
    editor.players.act(0, {BehaviorId("Kick", 1): kicks})
    actions = editor.reply().unity_input.rl_input.agent_actions
    assert list(actions) == ["Kick?team=1"]
    assert [action.discrete_actions for action in actions["Kick?team=1"].value] == [[2], [1]]


def test_reset_voids_a_polled_step(editor):
    step = editor.walk()
    editor.players.set_parameters({"height": Constant(value=2)})
    editor.players.reset()
    editor.players.act(0, zero_actions(step))
    command = editor.reply().unity_input.rl_input
    assert command.command == messages.RESET
    assert command.side_channel == parameter_records({"height": Constant(value=2)})
    assert editor.walk(5, parameters=[]).behaviors[0].decisions.observations[0].item() == 5


def test_reset_drops_a_step_under_way_but_not_its_behaviors_or_statistics(editor):
    editor.players.reset()
    stale = wire.step({NAME: [wire.entry(0, wire.floats([1]))]}, PARAMETERS, statistic("Goals", 3))
    assert editor.unreported(stale).unity_input.rl_input.command == messages.RESET
    step = editor.walk(2, parameters=[])
    assert step.behaviors[0].decisions.observations[0].item() == 2
    assert step.statistics == [Statistic("Goals", 3, "sum")]


def test_users_side_channel_works_both_ways(open_editor):
    channel = RawBytesChannel(uuid.UUID(int=5))
    channel.send_raw_data(b"level 1")
    editor = open_editor(side_channels=[channel])
    _, second = editor.connect()
    opening = second.unity_input.rl_input.side_channel
    assert opening.endswith(wire.record(channel.channel_id, b"level 1"))

    editor.walk(side_channel=wire.record(channel.channel_id, b"ready"))
    assert channel.get_and_clear_received_messages() == [b"ready"]
    channel.send_raw_data(b"go")
    editor.players.act(0, {})
    assert editor.reply().unity_input.rl_input.side_channel == wire.record(
        channel.channel_id, b"go"
    )


def test_float_image_order_setting_reaches_the_decoder(open_editor):
    editor = open_editor(float_image_order="chw")
    editor.connect(package="3.0.0")
    editor.send(
        wire.step({NAME: [wire.entry(0, wire.floats([1, 2, 3, 4], [2, 1, 2]))]}, PARAMETERS)
    )
    [images] = next_step(editor.players).behaviors[0].decisions.observations
    assert images.tolist() == [[[[1, 3], [2, 4]]]]


def large_step():
    return wire.step({NAME: [wire.entry(0, wire.floats([0.5] * 1_200_000))]}, PARAMETERS)


@needs_large_sends
def test_message_above_4_mib(editor):
    editor.send(large_step())
    assert next_step(editor.players).behaviors[0].decisions.observations[0].sum() == 600_000


@needs_large_sends
def test_message_above_the_limit_is_refused(open_editor, monkeypatch):
    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 2**20)
    editor = open_editor()
    editor.connect()
    editor.send(large_step())
    with pytest.raises(GameError, match="broke off or was over"):
        next_step(editor.players)


def test_bytes_that_are_no_message(editor):
    editor.send(b"\x12\x7f cut off")
    with pytest.raises(GameError, match="The Editor sent bytes that are not"):
        next_step(editor.players)


def test_stop_in_the_editor_closes_the_game(editor):
    editor.send(wire.request(messages.CLOSING))
    with pytest.raises(GameClosed):
        next_step(editor.players)
    assert editor.reply().header.status == 400


def test_closing_stops_play_mode_and_frees_the_port(editor, open_editor):
    editor.walk()
    editor.players.close()
    assert editor.reply().header.status == 400
    open_editor(port=editor.port).connect()


def test_the_editor_has_no_time_limit_and_gets_one_hint(open_editor, caplog, monkeypatch):
    monkeypatch.setattr(environment, "_HINT_SECONDS", 0.05)
    monkeypatch.setattr(environment, "_GRACE_CHECKS", 0)
    editor = open_editor(timeout_wait=0.01)
    assert editor.players.poll(0.25) == []
    editor.connect()
    assert editor.players.poll(0.5) == []
    assert caplog.text.count("no agent has asked for a decision") == 1
    editor.players.act(0, zero_actions(editor.walk()))
    assert editor.players.poll(0.25) == []


@needs_socket_owners
def test_a_port_serves_one_player(editor, open_editor):
    second = open_editor(editor.players, editor.port)
    for request in (wire.hello(), wire.step({}), wire.request(messages.CLOSING), b"\xff"):
        with pytest.raises(grpc.RpcError, match="already serves another player"):
            second.unreported(request)
    assert editor.walk(3).behaviors[0].decisions.observations[0].item() == 3


def test_a_call_before_the_handshake_is_refused(open_editor):
    editor = open_editor()
    for request in (wire.step({}), b"\xff"):
        with pytest.raises(grpc.RpcError, match="out of turn"):
            editor.unreported(request)
    editor.connect()


def links(port):
    return [link for link in psutil.Process().net_connections() if link.laddr[1:] == (port,)]


def hang_up(editor):
    editor.players.act(0, zero_actions(editor.walk()))
    editor.reply()
    editor.client.channel.close()
    wait_until(lambda: editor.players.poll(0) or not any(x.raddr for x in links(editor.port)))


def test_play_can_be_pressed_again_after_the_editor_crashes(editor, open_editor):
    hang_up(editor)
    again = open_editor(editor.players, editor.port)
    again.send(wire.hello())
    assert next_step(editor.players) == PlayerLost(0, "The Editor started again.")
    again.reply()
    again.unreported(wire.request())
    assert again.walk().player == 0


def test_a_player_may_renew_a_connection_that_went_idle(editor, open_editor):
    hang_up(editor)
    assert open_editor(editor.players, editor.port).walk(parameters=[]).player == 0


@needs_socket_owners
def test_listens_on_loopback_only(editor):
    hosts = {link.laddr.ip.removeprefix("::ffff:") for link in links(editor.port) if not link.raddr}
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)]
)
def test_busy_editor_port_names_the_cause(launch, host, family):
    try:
        busy = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with busy, pytest.raises(GameError, match=r"Editor's port \d+ is in use"):
        launch(None, editor_port=busy.getsockname()[1])


def test_port_taken_between_looking_and_binding(launch, monkeypatch):
    monkeypatch.setattr(server, "_can_bind", lambda host, port: host == "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(GameError, match="in use"):
        launch(None, editor_port=busy.getsockname()[1])
