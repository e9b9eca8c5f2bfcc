"""The stand-in's conversation with a trainer."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn

import grpc

from trainers.envs.standin.academy import Academy
from trainers.envs.standin.encoding import Encoder
from trainers.envs.standin.games import load_game
from trainers.envs.standin.options import Options
from trainers.envs.standin.package import Package
from trainers.envs.standin.replies import read_actions
from trainers.envs.standin.reward_log import RewardLog
from trainers.envs.standin.side_channels import read_records, write_statistics
from trainers.envs.unity import messages
from trainers.errors import GameError

logger = logging.getLogger(__name__)

ODD_PERIODS = (2, 3, 5)

Exchange = Callable[[bytes], Any]
"""Sends a serialized message, and returns the trainer's parsed reply."""


def play(options: Options) -> None:
    """Serve the scene until the trainer ends it. Raises `GameError` where Unity would throw."""
    if options.port is None:
        _run_alone("no --mlagents-port was given")
    tuning = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    with grpc.insecure_channel(f"localhost:{options.port}", tuning) as channel:
        exchange = channel.unary_unary(
            f"/{messages.SERVICE}/{messages.METHOD}",
            response_deserializer=messages.UnityMessageProto.FromString,
        )
        try:
            trainer, records = _shake_hands(exchange, options.package)
        except grpc.RpcError as error:
            _run_alone(f"port {options.port} gave {error.code().name}")
        trace = RewardLog(options.trace / f"{options.port}.jsonl") if options.trace else None
        try:
            _serve(exchange, options, trainer, records, trace)
        except grpc.RpcError as error:
            logger.info("Quitting: the connection gave %s", error.code().name)
        except KeyboardInterrupt:
            _leave(exchange)
        finally:
            if trace:
                trace.close()


def _shake_hands(exchange: Exchange, package: Package) -> tuple[Any, bytes]:
    """Return the trainer's `rl_initialization_input` and its opening side channel records."""
    greeting = {
        "name": "AcademySingleton",
        "communication_version": package.api_version,
        "package_version": package.version,
        "capabilities": dict.fromkeys(package.capabilities, True),
    }
    first = exchange(_message(messages.OK, unity_output={"rl_initialization_output": greeting}))
    if first.header.status != messages.OK:
        _run_alone(f"the first reply has status {first.header.status}")
    second = exchange(_message(messages.OK))
    trainer = first.unity_input.rl_initialization_input
    if not trainer.HasField("capabilities"):
        _run_alone("the first reply has no capabilities")
    if not re.fullmatch(r"\d+(\.\d+){1,3}", trainer.communication_version):
        _run_alone(f"{trainer.communication_version!r} is not an API version")
    if second.header.status != messages.OK or not second.unity_input.HasField("rl_input"):
        _run_alone("the second reply has no rl_input with status 200")
    logger.info("Connected: seed %d, %d areas", trainer.seed, trainer.num_areas)
    return trainer, second.unity_input.rl_input.side_channel


def _serve(
    exchange: Exchange, options: Options, trainer: Any, records: bytes, trace: RewardLog | None
) -> None:
    game, package, pause = load_game(options.scene), options.package, options.pause
    periods = ODD_PERIODS if options.odd_timing else (1,)
    academy = Academy(game, options.agents or game.default_agents, periods, trainer.seed)
    encoder = Encoder(
        {behavior: game.behaviors[behavior.name] for behavior in game.behavior_ids()},
        package,
        uncompressed=options.uncompressed,
        trainer_has_hybrid_actions=trainer.capabilities.hybridActions,
    )

    def apply(records: bytes) -> None:
        samplers = read_records(records, package)
        academy.parameters.update(samplers)
        if trace:
            trace.parameters(samplers)

    apply(records)
    frame = academy.reset()

    for _ in count() if options.quit_after is None else range(options.quit_after):
        reply = exchange(encoder.encode(frame.behaviors, write_statistics(frame.statistics)))
        orders = reply.unity_input.rl_input
        if reply.header.status != messages.OK or orders.command == messages.QUIT:
            logger.info("Quitting: the trainer said so")
            return
        if not reply.unity_input.HasField("rl_input"):
            raise GameError("The reply has no rl_input, so later actions would go astray.")
        if orders.side_channel:
            apply(orders.side_channel)
        if orders.command == messages.RESET:
            if trace:
                trace.reset()
            frame = academy.reset()
        else:
            if trace:
                trace.answered(frame.behaviors)
            lists = orders.agent_actions
            frame = academy.step(read_actions(lists, frame.behaviors, encoder.announced, package))
        if pause:
            time.sleep(pause)
    _leave(exchange)


def _leave(exchange: Exchange) -> None:
    """Say goodbye as a player does that stops by itself, and wait for that call to end."""
    logger.info("Quitting: the game was stopped")
    with suppress(grpc.RpcError):
        exchange(_message(messages.CLOSING))


def _run_alone(reason: str) -> NoReturn:
    """Stay alive, as a build does whose handshake fails. Ending it is the trainer's job."""
    logger.warning("Running without a trainer until stopped, because %s.", reason)
    while True:
        time.sleep(3600)


def _message(status: int, **fields: Any) -> bytes:
    message = messages.UnityMessageProto(header={"status": status}, **fields)
    return bytes(message.SerializeToString())
