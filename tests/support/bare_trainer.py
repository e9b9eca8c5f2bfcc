"""A trainer made of nothing but gRPC and the protocol's message classes."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from trainers.envs.standin import player
from trainers.envs.standin.executable import parse_options
from trainers.envs.unity import messages
from trainers.errors import GameError

WELCOME = {"seed": 5, "communication_version": "1.5.0", "capabilities": {"hybridActions": True}}


class RunningAloneError(Exception):
    """Takes the place of the player's endless sleep."""


class Trainer:
    def __init__(self):
        self.requests, self.replies, self.outcome = queue.Queue(), queue.Queue(), queue.Queue()
        self.pool = ThreadPoolExecutor(1)
        method = {messages.METHOD: grpc.unary_unary_rpc_method_handler(self.exchange)}
        handler = grpc.method_handlers_generic_handler(messages.SERVICE, method)
        self.server = grpc.server(self.pool, [handler])
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()

    def exchange(self, request, context):
        self.requests.put(request)
        return self.replies.get()

    def launch(self, *arguments):
        options, _ = parse_options([*arguments, "--mlagents-port", str(self.port)])

        def run():
            try:
                self.outcome.put(player.play(options))
            except (GameError, RunningAloneError) as error:
                self.outcome.put(error)

        threading.Thread(target=run, daemon=True).start()
        return self.receive()

    def start(self, *arguments, side_channel=b"", welcome=WELCOME):
        self.launch(*arguments)
        return self.shake_hands(side_channel, welcome)

    def shake_hands(self, side_channel=b"", welcome=WELCOME):
        self.send(rl_initialization_input=welcome)
        self.receive()
        return self.step(command=messages.RESET, side_channel=side_channel)

    def receive(self):
        raw = self.requests.get(timeout=60)
        message = messages.UnityMessageProto.FromString(raw)
        # Map keys have no fixed order, so with two of them only the length can be compared.
        assert len(raw) == message.ByteSize()
        if len(message.unity_output.rl_output.agentInfos) < 2:
            assert raw == message.SerializeToString()
        return message

    def send(self, status=messages.OK, **unity_input):
        reply = messages.UnityMessageProto(header={"status": status}, unity_input=unity_input)
        self.replies.put(reply.SerializeToString())

    def step(self, actions=None, **rl_input):
        self.order(actions, **rl_input)
        return self.receive().unity_output

    def order(self, actions=None, **rl_input):
        lists = {key: {"value": listed} for key, listed in (actions or {}).items()}
        self.send(rl_input={"agent_actions": lists, **rl_input})

    def ending(self):
        return self.outcome.get(timeout=60)


def entries(output, key):
    return list(output.rl_output.agentInfos[key].value)


def floats(entry):
    return list(entry.observations[0].float_data.data)
