"""Two ceilings on a trainer's speed: the players' own, and that of the arithmetic of learning."""

import contextlib
import math
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel
from runner import Game, free_ports, running

from trainers.envs.scenes.catalog import load_scene
from trainers.envs.standin.academy import Academy
from trainers.envs.standin.encoding import wire_name
from trainers.envs.standin.options import parse_options
from trainers.envs.unity import messages
from trainers.envs.unity.server import GrpcCall, GrpcServer
from trainers.errors import GameError
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

SEED = 1
MAX_MESSAGES = 4000
PATIENCE_SECONDS = 60
TIMING_SECONDS = 2.0
STEPS_PER_CALL = 16


class Bound(BaseModel):
    """A rate that no trainer can pass."""

    rate: float  # decisions a second


def player_limit(game: Game, decisions: int, folder: Path) -> Bound:
    """Answer the players with stored bytes, from a server that never reads a request."""
    replies = scripted_replies(game, decisions // game.players)
    player, ports = game.write(folder), free_ports(game.players)
    left = {port: iter(replies) for port in ports}
    with contextlib.ExitStack() as players, contextlib.closing(GrpcServer()) as board:
        for port in ports:
            if not board.listen(port):
                raise GameError(f"Port {port} was taken. Try again.")
            command = [str(player), "--mlagents-port", str(port)]
            players.enter_context(running(command, stderr=subprocess.DEVNULL))

        def receive() -> list[GrpcCall]:
            if calls := board.receive(PATIENCE_SECONDS):
                return calls
            raise GameError(f"A player of {player} went silent.")

        calls: list[GrpcCall] = []
        while len(calls) < len(ports):  # so that they start together
            calls += receive()
        unsent = len(ports) * len(replies)
        while unsent:
            for call in calls or receive():
                board.reply(call, next(left[call.port]))
                unsent -= 1
            calls = []
    return Bound(rate=game.read(folder, launched=0).rate)


def scripted_replies(game: Game, decisions: int) -> list[bytes]:
    """Play the scene's script ahead of time, and give a player's whole conversation as bytes."""
    scene = load_scene(game.scene)
    agents = parse_options([game.scene, *game.options])[0].agents or scene.default_agents
    academy, script = Academy(scene, agents, (1,), SEED), scene.script()
    welcome = {
        "seed": SEED,
        "communication_version": messages.API_VERSION,
        "capabilities": {"hybridActions": True},
    }
    replies = [reply(rl_initialization_input=welcome), reply(rl_input={"command": messages.RESET})]
    frame = academy.reset()
    for _ in range(min(max(decisions // agents, 2), MAX_MESSAGES)):
        actions = {
            step.behavior: script(step.behavior.name, step.decisions)
            for step in frame.behaviors
            if step.decisions
        }
        lists = {
            wire_name(side): {
                "value": [
                    {"continuous_actions": continuous.tolist(), "discrete_actions": chosen.tolist()}
                    for continuous, chosen in zip(*rows, strict=True)
                ]
            }
            for side, rows in actions.items()
        }
        replies.append(reply(rl_input={"agent_actions": lists}))
        frame = academy.step(actions)
    return [*replies, reply(rl_input={"command": messages.QUIT})]


def reply(**unity_input: object) -> bytes:
    """Serialize a trainer's message."""
    message = messages.UnityMessageProto(header={"status": messages.OK}, unity_input=unity_input)
    return message.SerializeToString()


def arithmetic_bound(scene: str, settings: RunSettings) -> Bound:
    """Give the rate of a trainer that did nothing but its gradient steps, on every core.

    It imports TensorFlow, so call it in a process of its own.
    """
    costs = []
    for name, spec in load_scene(scene).behaviors.items():
        behavior = settings.for_behavior(name)
        # XLA's convolutions on a CPU are many times slower, and take long to time.
        has_camera = any(sensor.kind == "image" for sensor in spec.observations)
        compilers = [False] if has_camera else [False, True]
        seconds = min(fastest(gradient_steps(spec, behavior, xla)) for xla in compilers)
        costs.append(seconds / STEPS_PER_CALL * behavior.ppo.num_epoch / behavior.ppo.batch_size)
    return Bound(rate=1 / fmean(costs))


def gradient_steps(spec: BehaviorSpec, settings: BehaviorSettings, xla: bool) -> Callable[[], Any]:
    """Compile forward, backward and Adam steps of plain Keras layers in a brain's shapes."""
    import trainers.networks  # noqa: F401 (it sets TensorFlow up as training does)

    # isort: split
    import keras
    import tensorflow as tf

    from trainers.networks.vision import DESIGNS

    layers, network, batch_size = keras.layers, settings.network_settings, settings.ppo.batch_size
    inputs = [keras.Input(sensor.shape, batch_size) for sensor in spec.observations]

    def encode(sensor: Any) -> Any:
        if len(sensor.shape) < 4:
            return sensor
        for filters, size, stride in DESIGNS[network.vis_encode_type].convolutions:
            sensor = layers.Conv2D(filters, size, stride, activation="leaky_relu")(sensor)
        return layers.Dense(network.widths[0], "leaky_relu")(layers.Flatten()(sensor))

    def body() -> Any:
        features = keras.ops.concatenate([encode(sensor) for sensor in inputs], axis=1)
        for width in network.widths:
            features = layers.Dense(width, network.activation)(features)
        if memory := network.memory:
            features = keras.ops.reshape(features, (-1, memory.sequence_length, features.shape[1]))
            features = layers.LSTM(memory.memory_size // 2, return_sequences=True)(features)
        return features

    actor = body()
    critic = actor if settings.ppo.shared_critic else body()
    choices = spec.actions.continuous + sum(spec.actions.branches)
    model = keras.Model(inputs, [layers.Dense(choices)(actor), layers.Dense(1)(critic)])
    optimizer = keras.optimizers.Adam(settings.ppo.learning_rate)
    optimizer.build(model.trainable_variables)
    batches = [tf.random.uniform((STEPS_PER_CALL, *sensor.shape)) for sensor in inputs]
    targets = [tf.random.normal((STEPS_PER_CALL, *output.shape)) for output in model.outputs]

    @tf.function(jit_compile=xla, autograph=False)
    def descend(batches: Any, targets: Any) -> Any:
        def step(index: Any) -> Any:
            with tf.GradientTape() as tape:
                outputs = model([batch[index] for batch in batches])
                pairs = zip(outputs, targets, strict=True)
                loss = sum(tf.reduce_mean((output - goal[index]) ** 2) for output, goal in pairs)
            optimizer.apply(tape.gradient(loss, model.trainable_variables))
            return [index + 1]

        return tf.while_loop(lambda index: index < STEPS_PER_CALL, step, [0], parallel_iterations=1)

    return lambda: descend(batches, targets)


def fastest(call: Callable[[], Any]) -> float:
    """Give the seconds of the quickest call, after one that compiles."""
    call()
    best, deadline = math.inf, time.perf_counter() + TIMING_SECONDS
    while (start := time.perf_counter()) < deadline:
        call()
        best = min(best, time.perf_counter() - start)
    return best
