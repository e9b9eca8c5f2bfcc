"""The stand-in's exchanges with a trainer, whose replies it reads as strictly as Unity does."""

import json
import logging
import re
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID

import grpc
import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Statistic, rewards_by_agent
from trainers.envs.standin.encoding import Encoder, Package
from trainers.envs.standin.executable import Options
from trainers.envs.standin.games import Academy, load_game
from trainers.envs.unity import messages
from trainers.errors import GameError, OutputError
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Sampler, Uniform
from trainers.specs import ActionSpec

logger = logging.getLogger(__name__)

ODD_PERIODS = (2, 3, 5)
TRACE_FORMAT = 1

Exchange = Callable[[bytes], Any]
"""Sends a serialized message, and returns the trainer's parsed reply."""

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
ANALYTICS = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356").bytes_le

_AGGREGATIONS = ("average", "most_recent", "sum", "histogram")
_ENGINE_SETTINGS = {
    0: ("resolution", "ii"),
    1: ("quality level", "i"),
    2: ("time scale", "f"),
    3: ("target frame rate", "i"),
    4: ("capture frame rate", "i"),
}


class RewardLog:
    """The file of `--trace`: a line of JSON for each message that the trainer answered.

    The player counts the episodes' rewards itself, so any two trainers can be compared by it.
    Each line is written at once, in case the player is killed.
    """

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("w", encoding="utf-8", buffering=1)
        except OSError as error:
            raise OutputError(f"Cannot write the trace {path}: {error}") from error
        self._write({"format_version": TRACE_FORMAT})
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def record_step(self, steps: Sequence[BehaviorStep]) -> None:
        """Note the time, a message's decisions, and the rewards of the episodes that it ended."""
        counts: Counter[str] = Counter()
        episodes = []
        for (name, _), _, _, endings in steps:
            if endings:
                for agent, reward in rewards_by_agent(endings):
                    episodes.append((name, self._rewards.pop(agent, 0.0) + reward))
        for (name, _), _, decisions, _ in steps:
            if decisions:
                counts[name] += len(decisions.ids)
                for agent, reward in rewards_by_agent(decisions):
                    self._rewards[agent] += reward
        self._write({"time": time.time(), "decisions": counts, "episodes": episodes})

    def record_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        """Note new parameters. One that is drawn at random has the value null."""
        values = {n: s.value if isinstance(s, Constant) else None for n, s in samplers.items()}
        if values:
            self._write({"time": time.time(), "parameters": values})

    def reset(self) -> None:
        """Forget the episodes under way."""
        self._rewards.clear()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _write(self, line: Mapping[str, object]) -> None:
        self._file.write(f"{json.dumps(line)}\n")


def play(options: Options) -> None:
    """Serve the game until the trainer ends it. Raises `GameError` where Unity would throw."""
    if options.port is None:
        _run_alone("no --mlagents-port was given")
    channel_options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    with grpc.insecure_channel(f"localhost:{options.port}", channel_options) as channel:
        exchange = channel.unary_unary(
            f"/{messages.SERVICE}/{messages.METHOD}",
            response_deserializer=messages.UnityMessageProto.FromString,
        )
        try:
            trainer, records = _handshake(exchange, options.package)
        except grpc.RpcError as error:
            _run_alone(f"port {options.port} gave {error.code().name}")
        log = RewardLog(options.trace / f"{options.port}.jsonl") if options.trace else None
        try:
            _serve(exchange, options, trainer, records, log)
        except grpc.RpcError as error:
            logger.info("Quitting: the connection gave %s", error.code().name)
        except KeyboardInterrupt:
            _quit(exchange)
        finally:
            if log:
                log.close()


def _handshake(exchange: Exchange, package: Package) -> tuple[Any, bytes]:
    """Return the trainer's `rl_initialization_input` and its opening side channel records."""
    output = {
        "name": "AcademySingleton",
        "communication_version": package.api_version,
        "package_version": package.version,
        "capabilities": dict.fromkeys(package.capabilities, True),
    }
    first = exchange(_message(messages.OK, unity_output={"rl_initialization_output": output}))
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
    exchange: Exchange, options: Options, trainer: Any, records: bytes, log: RewardLog | None
) -> None:
    game, package, pause = load_game(options.scene), options.package, options.sleep_seconds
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
        if log:
            log.record_parameters(samplers)

    apply(records)
    step = academy.reset()

    for _ in count() if options.quit_after is None else range(options.quit_after):
        reply = exchange(encoder.encode(step.behaviors, write_statistics(step.statistics)))
        rl_input = reply.unity_input.rl_input
        if reply.header.status != messages.OK or rl_input.command == messages.QUIT:
            logger.info("Quitting: the trainer said so")
            return
        if not reply.unity_input.HasField("rl_input"):
            raise GameError("The reply has no rl_input, so later actions would go astray.")
        if rl_input.side_channel:
            apply(rl_input.side_channel)
        if rl_input.command == messages.RESET:
            if log:
                log.reset()
            step = academy.reset()
        else:
            if log:
                log.record_step(step.behaviors)
            lists = rl_input.agent_actions
            step = academy.step(_read_actions(lists, step.behaviors, encoder.announced, package))
        if pause:
            time.sleep(pause)
    _quit(exchange)


def _quit(exchange: Exchange) -> None:
    """Send status 400, as a player does that stops by itself, and wait for that call to end."""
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


def _read_actions(
    lists: Any, steps: Sequence[BehaviorStep], announced: Collection[BehaviorId], package: Package
) -> dict[BehaviorId, Actions]:
    """Match `agent_actions` to the decisions of `steps`. Raise where Unity would throw."""
    for key in set(lists).difference(each.wire_name for each in announced):
        raise GameError(f"KeyNotFoundException: actions for {key!r}, which has had no entry.")

    waiting: Counter[tuple[BehaviorId, ActionSpec]] = Counter()
    for behavior, spec, decisions, _ in steps:
        if decisions:
            waiting[behavior, spec.actions] += len(decisions.ids)
    actions = {}
    for (behavior, action_spec), agents in waiting.items():
        given = lists[behavior.wire_name].value[:agents]
        actions[behavior] = _read_list(behavior.name, given, agents, action_spec, package)
    return actions


def _read_list(
    name: str, given: Sequence[Any], count: int, spec: ActionSpec, package: Package
) -> Actions:
    actions = Actions(
        np.zeros((count, spec.continuous), np.float32),
        np.zeros((count, len(spec.branches)), np.int32),
    )
    if not given:
        return actions
    if len(given) < count:
        raise GameError(
            f"ArgumentOutOfRangeException: {count} agents of {name} wait, "
            f"but the reply has {len(given)} actions."
        )

    fields = ("continuous_actions", "discrete_actions")
    for values, field in zip(actions, fields, strict=True):
        if size := values.shape[1]:
            source = field if package.has_hybrid_actions else "vector_actions_deprecated"
            rows = [getattr(action, source)[:] for action in given]
            if set(map(len, rows)) != {size}:
                raise GameError(f"ArgumentException: {name} takes {size} values in {source}.")
            values[:] = rows
    if spec.branches and not ((actions.discrete >= 0) & (actions.discrete < spec.branches)).all():
        raise GameError(f"IndexOutOfRangeException: the branches of {name} are {spec.branches}.")
    return actions


def write_statistics(statistics: Iterable[Statistic]) -> bytes:
    """Make one record for each statistic."""
    records = []
    for name, value, aggregation in statistics:
        text, kind = name.encode("ascii"), _AGGREGATIONS.index(aggregation)
        payload = struct.pack(f"<i{len(text)}sfi", len(text), text, value, kind)
        records.append(STATISTICS + struct.pack("<i", len(payload)) + payload)
    return b"".join(records)


def read_records(data: bytes, package: Package) -> dict[str, Sampler]:
    """Log a reply's records, and return the parameters among them."""
    parameters = {}
    records = BytesIO(data)
    try:
        while records.tell() < len(data):
            channel, length = _unpack(records, "16si")
            payload = BytesIO(*_unpack(records, f"{length}s"))
            if channel == PARAMETERS:
                parameters.update(_read_parameter(payload, package))
            elif channel == ENGINE:
                name, layout = _ENGINE_SETTINGS[_unpack(payload, "i")[0]]
                logger.info("Engine: %s %s", name, " x ".join(map(str, _unpack(payload, layout))))
            elif channel != ANALYTICS:
                logger.warning("Unknown side channel %s", UUID(bytes_le=channel))
    except (struct.error, KeyError, ValueError) as error:
        raise GameError(f"A side channel record is cut off or malformed: {error!r}") from error
    return parameters


def _read_parameter(payload: BytesIO, package: Package) -> dict[str, Sampler]:
    [length] = _unpack(payload, "i")
    text, is_sampler = _unpack(payload, f"{length}si")
    name = text.decode("ascii")
    if is_sampler and not package.has_samplers:
        logger.warning("Package %s has no samplers, so %s is ignored", package.version, name)
        return {}
    sampler = _read_sampler(payload) if is_sampler else Constant(value=_unpack(payload, "f")[0])
    logger.info("Parameter: %s = %r", name, sampler)
    return {name: sampler}


def _read_sampler(payload: BytesIO) -> Sampler:
    seed, kind = _unpack(payload, "ii")
    match kind:
        case 0:
            low, high = _unpack(payload, "ff")
            return Uniform(min_value=low, max_value=high, seed=seed)
        case 1:
            mean, deviation = _unpack(payload, "ff")
            return Gaussian(mean=mean, st_dev=deviation, seed=seed)
        case 2:
            bounds = _unpack(payload, f"{_unpack(payload, 'i')[0]}f")
            intervals = tuple(zip(bounds[::2], bounds[1::2], strict=True))
            return MultiRangeUniform(intervals=intervals, seed=seed)
    raise ValueError(f"sampler type {kind}")


def _unpack(stream: BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))
