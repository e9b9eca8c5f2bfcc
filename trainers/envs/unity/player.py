"""The trainer's state for one player: its progress, its failures and its restarts."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from trainers.envs.base import BehaviorId, Statistic
from trainers.envs.unity.process import PlayerProcess, describe_exit
from trainers.envs.unity.server import GrpcCall
from trainers.settings.run import EnvSettings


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
