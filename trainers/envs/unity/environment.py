"""`UnityPlayers`: copies of a Unity build, or the Editor, as an `Environment`."""

import logging
import platform
import re
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from trainers.envs.base import (
    EDITOR_STOPPED,
    Actions,
    BehaviorId,
    GameClosed,
    PlayerLost,
    PlayerStep,
    Statistic,
)
from trainers.envs.unity import messages, replies
from trainers.envs.unity.channels import SideChannels, engine_records, parameter_records
from trainers.envs.unity.decoder import Decoder, ImageLayout
from trainers.envs.unity.process import PlayerProcess, describe_exit, find_executable
from trainers.envs.unity.server import MAX_MESSAGE_BYTES, GrpcCall, GrpcServer, ThreadedServer
from trainers.errors import GameError, SettingsError
from trainers.settings.parameters import Sampler
from trainers.settings.run import EngineSettings, EnvSettings

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1  # between checks for players that have exited or hung
_GRACE_CHECKS = 20  # for a call to come through that was made while we were busy or suspended
_HINT_SECONDS = 10.0  # of silence after the handshake, before we suggest a cause
_QUIT_SECONDS = 3.0  # for a player to quit by itself when we close
_KILLED = -9  # the exit code after SIGKILL


class Stage(Enum):
    """How far a player has come, named for the last thing that happened."""

    LAUNCHED = auto()
    INITIALIZED = auto()  # the handshake's first response has gone
    CONFIGURED = auto()  # and its second
    PLAYING = auto()  # agents have reported


@dataclass
class Player:
    """One launch of a player. Its replacement is a new `Player` with the same number and port."""

    number: int
    label: int  # its number in the whole run, which may have players on other machines
    port: int
    process: PlayerProcess | None  # None for the Editor
    outbox: bytes  # side-channel records for the next reply
    answered_at: float  # by `time.monotonic`
    stage: Stage = Stage.LAUNCHED
    peer: str | None = None
    call: GrpcCall | None = None  # the request that waits for actions
    deciding: dict[BehaviorId, int] = field(default_factory=dict)  # agents in that request
    reset_due: bool = False
    statistics: list[Statistic] = field(default_factory=list)  # not yet handed on
    hinted: bool = False

    def __str__(self) -> str:
        return f"Player {self.label}" if self.process else "The Editor"

    def take_outbox(self) -> bytes:
        """Empty the outbox and return what it held."""
        records, self.outbox = self.outbox, b""
        return records

    def failure(self, silence: float, limit: float) -> str | None:
        """Describe the failure of a build that has exited or has been silent past the limit."""
        if self.process is None:
            return None
        if (code := self.process.exit_code) is not None:
            when = "" if self.stage is Stage.PLAYING else " at start"
            return f"exited{when} ({describe_exit(code)})."
        if silence <= limit:
            return None
        within = f"within {limit:g} s (--timeout-wait)"
        match self.stage:
            case Stage.LAUNCHED:
                return (
                    f"never connected {within}. Check that the build's first scene has an agent, "
                    "and pass --no-graphics if this machine has no display."
                )
            case Stage.CONFIGURED:
                return f"connected, but no agent asked for a decision {within}. {NO_AGENT_ADVICE}"
            case _:
                return f"hung: it sent nothing {within}."


NO_AGENT_ADVICE = (
    "An agent needs the Behavior Type 'Default', and a Decision Requester or a call to "
    "RequestDecision()."
)


class RestartBudget:
    """ML-Agents' two limits: restarts in all, and restarts per period. -1 lifts either."""

    def __init__(self, env: EnvSettings) -> None:
        self.used = 0
        self._env = env
        self._recent: deque[float] = deque()

    def spend(self, now: float) -> str | None:
        """Count a restart at `now` seconds, or name the limit that forbids it."""
        env = self._env
        while self._recent and now - self._recent[0] >= env.restarts_rate_limit_period_s:
            self._recent.popleft()
        if 0 <= env.max_lifetime_restarts <= self.used:
            return f"--max-lifetime-restarts is {env.max_lifetime_restarts}"
        if 0 <= env.restarts_rate_limit_n <= len(self._recent):
            return (
                f"--restarts-rate-limit-n is {env.restarts_rate_limit_n} "
                f"in {env.restarts_rate_limit_period_s:g} s"
            )
        self.used += 1
        self._recent.append(now)
        return None


class UnityPlayers:
    """Runs `env.num_envs` copies of the build at `env.env_path`, or with no path serves the Editor.

    The constructor listens and launches, and does not wait. All else happens inside the methods,
    on the caller's thread. Logs go to `log_dir`, or with None to a temporary folder.
    `side_channels` are `mlagents_envs` channels, each of which talks to every player. With
    `may_quit`, a build that exits cleanly has been closed by the user, and is not started again.
    Messages and log names count the players from `first_player`.
    """

    def __init__(
        self,
        env: EnvSettings,
        engine: EngineSettings,
        *,
        log_dir: Path | None,
        side_channels: Iterable[Any] = (),
        may_quit: bool = False,
        first_player: int = 0,
    ) -> None:
        if env.env_path is None and env.num_envs > 1:
            raise SettingsError("--num-envs needs a build (--env): the Editor is a single player.")
        self.package_version: str | None = None
        self._env, self._engine, self._may_quit = env, engine, may_quit
        self._first_player = first_player
        self._executable = None if env.env_path is None else find_executable(env.env_path)
        self._channels = SideChannels(side_channels)
        self._parameters: dict[str, Sampler] = {}
        self._initial_records = b""  # what the user's channels sent before the game began
        self._decoder = Decoder(ImageLayout(()))  # replaced once we know the package
        self._budgets = [RestartBudget(env) for _ in range(env.num_envs)]
        self._has_played = False
        self._checks = deque([time.monotonic()], _GRACE_CHECKS + 1)  # when `_check_players` ran
        self._players: list[Player] = []
        self._numbers: dict[int, int] = {}  # by port

        self._server = create_server()
        with ExitStack() as stack:
            self._log_dir = Path(
                log_dir
                or stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            ).absolute()
            stack.callback(self._server.close)
            stack.callback(self._end_players)
            for number in range(env.num_envs):
                port = self._listen()
                self._numbers[port] = number
                self._players.append(self._launch(number, port))
            self._cleanup = stack.pop_all()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Send these parameters with each player's next reply, and to all future players."""
        self._broadcast(parameter_records(parameters))
        self._parameters.update(parameters)

    def poll(self, timeout: float) -> Sequence[PlayerStep | PlayerLost]:
        """Return the players that are ready or lost, waiting up to `timeout` s for the first."""
        now = time.monotonic()
        deadline = now + timeout
        while True:
            calls = self._server.receive(min(deadline - now, _CHECK_SECONDS))
            now = time.monotonic()
            events: list[PlayerStep | PlayerLost] = []
            if now - self._checks[-1] >= _CHECK_SECONDS:
                self._checks.append(now)
                events += self._check_players()  # first, so that no player is both ready and lost
            events += filter(None, map(self._handle, calls))
            if events or now >= deadline:
                return events

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Answer a player's step. Does nothing if a reset or a restart has made the step void."""
        waiting = self._players[player]
        if waiting.call is None:
            return
        named = {}
        for behavior, batch in actions.items():
            agents = waiting.deciding.get(behavior, 0)
            if not len(batch.continuous) == len(batch.discrete) == agents:
                raise ValueError(f"{waiting} waits for {agents} actions for {behavior}")
            if agents:
                named[self._decoder.wire_names[behavior]] = batch
        self._reply(waiting, waiting.call, replies.step(named, self._records_for(waiting)))

    def reset(self) -> None:
        """Restart every episode. A player in mid-step is reset when it next calls."""
        for player in self._players:
            if player.call:
                self._reply(player, player.call, replies.reset(self._records_for(player)))
            elif player.stage in (Stage.CONFIGURED, Stage.PLAYING):
                player.reset_due = True

    def await_next_play(self) -> None:
        """After Stop in the Editor, forget its game, which may be edited before the next Play."""
        port = self._players[0].port
        self.package_version, self._parameters = None, {}
        self._players = [self._launch(0, port)]
        logger.info("\nPress Play in the Unity Editor to go on, or Ctrl-C here to end.")

    def close(self) -> None:
        """Ask the players to quit, kill those that do not, and free the ports."""
        self._cleanup.close()

    def _listen(self) -> int:
        if self._executable is None:
            port = self._env.editor_port
            if not self._server.listen(port):
                raise GameError(
                    f"The Editor's port {port} is in use, probably by another trainer that waits "
                    "for the Editor. Stop that one, or train a build with --env."
                )
            logger.info("Listening on port %d. Press Play in the Unity Editor.", port)
            return port
        first = max(self._numbers, default=self._env.base_port - 1) + 1
        for port in range(max(first, 1), 2**16):
            if self._server.listen(port):
                return port
        raise GameError(f"No port from {first} up is free. Choose a lower --base-port.")

    def _launch(self, number: int, port: int) -> Player:
        process, label = None, self._first_player + number
        if self._executable:
            process = PlayerProcess(
                self._executable,
                port,
                headless=self._engine.no_graphics
                or (self._engine.no_graphics_monitor and label > 0),
                log=self._log_dir / f"Player-{label}.log",
                arguments=self._env.env_args or (),
            )
        return self._new_player(number, port, process)

    def _new_player(self, number: int, port: int, process: PlayerProcess | None) -> Player:
        outbox = (
            engine_records(self._engine)
            + parameter_records(self._parameters)
            + self._initial_records
        )
        label = self._first_player + number
        return Player(number, label, port, process, outbox, answered_at=time.monotonic())

    def _handle(self, call: GrpcCall) -> PlayerStep | PlayerLost | None:
        """Handle one request, which may not come from our player."""
        player = self._players[self._numbers[call.port]]
        if player.peer not in (None, call.peer) and self._server.is_connected(
            call.port, player.peer
        ):
            logger.warning("Refused a second game on port %d, which serves one.", call.port)
            self._server.refuse(call, "This port already serves another player.")
            return None
        if call.request is None:
            self._server.refuse(call, "The message did not arrive whole.")
            if call.peer != player.peer:
                return None
            limit = f"{MAX_MESSAGE_BYTES >> 20} MiB"
            return self._replace(player, f"sent a message that broke off or was over {limit}.")
        try:
            return self._read(player, call, messages.RequestView.FromString(call.request))
        except DecodeError as error:
            if player.stage is Stage.LAUNCHED:  # not known to be our player
                self._server.refuse(call, "This call is out of turn.")
                return None
            raise GameError(f"{player} sent bytes that are not an ML-Agents message.") from error

    def _read(self, player: Player, call: GrpcCall, request: Any) -> PlayerStep | PlayerLost | None:
        output = request.output
        if output.HasField("initialization") and not output.HasField("step"):
            return self._initialize(player, call, output.initialization)
        if player.stage is Stage.LAUNCHED or player.call:
            self._server.refuse(call, "This call is out of turn.")
            return None
        player.peer = call.peer
        if request.header.status == messages.CLOSING:
            self._reply(player, call, replies.CLOSING)
            if player.process is None:
                raise GameClosed(EDITOR_STOPPED)
            return None  # the build is about to exit, and `_check_players` will see how
        if player.stage is Stage.INITIALIZED:
            player.stage = Stage.CONFIGURED
            self._reply(player, call, replies.reset(self._records_for(player)))
            return None
        player.call = call
        return self._step(player, call, output)

    def _initialize(self, player: Player, call: GrpcCall, serialized: bytes) -> PlayerLost | None:
        handshake = messages.UnityRLInitializationOutputProto.FromString(serialized)
        if _release(handshake.communication_version)[:1] != _release(messages.API_VERSION)[:1]:
            raise GameError(
                f"{player} speaks protocol version {handshake.communication_version!r} (package "
                f"{handshake.package_version!r}), which is incompatible with our "
                f"{messages.API_VERSION}. Use com.unity.ml-agents 1.0 to 4.x."
            )
        if self.package_version is None:
            self._set_package(handshake.package_version)

        had_agents = player.stage is Stage.PLAYING
        if player.stage is not Stage.LAUNCHED:  # Play was pressed again after the Editor crashed
            player = self._new_player(player.number, player.port, player.process)
            self._players[player.number] = player
        player.stage, player.peer = Stage.INITIALIZED, call.peer
        # A replacement gets a seed of its own, or it would replay the game up to the same crash.
        restarts = self._budgets[player.number].used
        seed = self._env.seed + player.number + restarts * self._env.num_envs
        self._reply(player, call, replies.initialization(seed, self._env.num_areas))
        return PlayerLost(player.number, f"{player} started again.") if had_agents else None

    def _set_package(self, package_version: str) -> None:
        """Adapt to the game's Unity package, on the first handshake."""
        package = _release(package_version)
        self.package_version = package_version
        self._decoder = Decoder(ImageLayout(package, self._env.float_image_order))
        logger.info("Connected to a game with ML-Agents package %r.", package_version)
        if package[:1] == (1,):
            logger.warning(
                "Package %r can train, but cannot load the .onnx models that training makes. "
                "Upgrade com.unity.ml-agents to 2.0 or later to use them in Unity.",
                package_version,
            )

    def _step(self, player: Player, call: GrpcCall, output: Any) -> PlayerStep | None:
        player.stage, self._has_played = Stage.PLAYING, True
        if declared := output.initialization:
            parsed = messages.UnityRLInitializationOutputProto.FromString(declared)
            self._decoder.declare(parsed.brain_parameters)
        if records := output.step.side_channel:
            player.statistics += self._channels.receive(records)
        if player.reset_due:
            player.reset_due = False
            self._reply(player, call, replies.reset(self._records_for(player)))
            return None
        steps = self._decoder.decode(output.step.behaviors)
        player.deciding = {s.behavior: len(s.decisions.ids) for s in steps if s.decisions}
        statistics, player.statistics = player.statistics, []
        return PlayerStep(player.number, steps, statistics)

    def _reply(self, player: Player, call: GrpcCall, response: bytes) -> None:
        self._server.reply(call, response)
        player.call, player.answered_at = None, time.monotonic()

    def _records_for(self, player: Player) -> bytes:
        """Take the side-channel records for a player's next reply."""
        if records := self._channels.outgoing():
            self._broadcast(records)
            if not self._has_played:
                self._initial_records += records
        return player.take_outbox()

    def _broadcast(self, records: bytes) -> None:
        for player in self._players:
            player.outbox += records

    def _check_players(self) -> list[PlayerLost]:
        """Replace the builds that have exited or hung."""
        lost = []
        for player in self._players:
            silence = 0.0 if player.call else self._checks[0] - player.answered_at
            if failure := player.failure(silence, self._env.timeout_wait):
                lost.append(self._replace(player, failure))
            elif player.stage is Stage.CONFIGURED and silence > _HINT_SECONDS and not player.hinted:
                player.hinted = True
                logger.warning(
                    "%s is connected, but no agent has asked for a decision yet. %s",
                    player,
                    NO_AGENT_ADVICE,
                )
        return lost

    def _replace(self, player: Player, failure: str) -> PlayerLost:
        """Start another player in this one's place, or raise if that is pointless or forbidden."""
        cause = f"{player} {failure}"
        if player.process is None:
            raise GameError(cause)
        if self._may_quit and self._has_played and player.process.exit_code == 0:
            raise GameClosed
        log_tail = player.process.log_tail()
        # A build that has never worked will not work next time, unless it was killed from outside.
        if not self._has_played and player.process.exit_code != _KILLED:
            raise GameError(cause + log_tail)
        if not self._has_played and platform.system() == "Darwin":
            raise GameError(f"{cause} {_quarantine_advice(self._executable)}{log_tail}")
        if limit := self._budgets[player.number].spend(time.monotonic()):
            raise GameError(f"{cause} It has no restarts left: {limit}.{log_tail}")
        logger.warning("%s Starting it again.%s", cause, log_tail)
        if player.call:
            self._reply(player, player.call, replies.CLOSING)
        player.process.kill()
        player.process = None  # so that it is not killed again if the launch fails
        self._players[player.number] = self._launch(player.number, player.port)
        return PlayerLost(player.number, cause)

    def _end_players(self) -> None:
        players, self._players = self._players, []
        # A player ignores the request to quit until the handshake is over.
        quitting = [p.process for p in players if p.process and p.stage is Stage.PLAYING]
        deadline = time.monotonic() + _QUIT_SECONDS
        try:
            for player in players:
                if player.call:
                    self._reply(player, player.call, replies.CLOSING)
            while any(p.exit_code is None for p in quitting) and time.monotonic() < deadline:
                for call in self._server.receive(0.01):
                    self._server.reply(call, replies.CLOSING)
        finally:
            for player in players:
                if player.process:
                    player.process.kill()


def _quarantine_advice(executable: Path | None) -> str:
    """Explain signal 9 at a build's first start on macOS."""
    assert executable
    build = next((each for each in executable.parents if each.suffix == ".app"), executable)
    return (
        "macOS ends a build in this way if it is quarantined, as after a download, or if its "
        "signature is broken. If you trust it, run:\n"
        f"  xattr -dr com.apple.quarantine {shlex.quote(str(build))}"
    )


def _release(version: str) -> tuple[int, ...]:
    """Read `3.0.0-exp.1` as (3, 0, 0), and anything that is not a version as ()."""
    match = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", version)
    return tuple(int(part) for part in match.groups("0")) if match else ()


def create_server() -> GrpcServer:
    """Return a `CompletionQueueServer`, or a `ThreadedServer` if this grpcio cannot load one."""
    try:
        from trainers.envs.unity.completion_queue import CompletionQueueServer
    except ImportError as error:
        logger.info("Using the slower gRPC server with grpcio %s: %s", grpc.__version__, error)
        return ThreadedServer()
    return CompletionQueueServer()
