"""Games that play over gRPC from a thread, as the Unity Editor would."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.support import wire
from tests.support.driving import wait_until
from trainers.envs.standin.encoding import Package
from trainers.envs.standin.executable import parse_options
from trainers.envs.standin.player import play, read_records
from trainers.envs.unity.messages import CLOSING

AGENTS = 16


@contextlib.contextmanager
def pressing_play(game, package="3.0.0"):
    """Run `game(client, opening_records)` once a trainer listens on the port that this yields."""
    port, over = wire.free_port(), threading.Event()

    def press():
        while not _listens(port):
            if over.wait(0.02):
                return
        client = wire.Client(port)
        with client.channel:
            _, opening = client.handshake(package=package)
            game(client, opening)

    with ThreadPoolExecutor() as pool:
        playing = pool.submit(press)
        try:
            yield port
        finally:
            over.set()
    playing.result()


@contextlib.contextmanager
def playing_stand_ins(*command_lines):
    """Run each stand-in player in turn, with no pause, as if Play and Stop were pressed."""
    port = wire.free_port()

    def play_all():
        wait_until(lambda: _listens(port))
        for words in command_lines:
            play(parse_options([*words, "--mlagents-port", str(port)])[0])

    with ThreadPoolExecutor() as pool:
        playing = pool.submit(play_all)
        yield port
    playing.result()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def parameters_in(records):
    """Return each parameter's number, or its sampler if it has one."""
    samplers = read_records(records, Package("3.0.0"))
    return {name: getattr(each, "value", each) for name, each in samplers.items()}


class Signs:
    """Episodes of two decisions that always pay 1, for each of `behaviors`.

    `spoil(message, agent)` picks the observations that are NaN. After `stop_after` messages,
    Stop is pressed. `parameters` holds those that came before the first step.
    """

    def __init__(self, *behaviors, inputs=2, spoil=lambda message, agent: False, stop_after=None):
        self.names = [f"{behavior}?team=0" for behavior in behaviors]
        self.inputs, self.spoil, self.stop_after = inputs, spoil, stop_after
        self.parameters, self.actions = None, []
        self._random = np.random.default_rng(0)

    def __call__(self, client, opening):
        self.parameters = parameters_in(opening)
        brains, message = [wire.brain(name, continuous=1) for name in self.names], 0
        while message != self.stop_after:
            entries = {name: self._entries(message, team) for team, name in enumerate(self.names)}
            if (reply := client.step(entries, brains)) is None:
                return
            for answers in reply.agent_actions.values():
                self.actions += [answer.continuous_actions[0] for answer in answers.value]
            brains, message = [], message + 1
        client.exchange(wire.request(CLOSING))

    def _entries(self, message, position):
        entries = []
        for agent in range(position * AGENTS, (position + 1) * AGENTS):
            seen = self._random.choice([-1.0, 1.0], self.inputs)
            if message and message % 2 == 0:
                entries.append(wire.entry(agent, wire.floats(seen), done=True, reward=1))
            seen *= np.nan if self.spoil(message, agent) else 1
            entries.append(wire.entry(agent, wire.floats(seen, name="eye")))
        return entries
