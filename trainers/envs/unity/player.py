"""What the trainer remembers of one player, and how it words that player's failures."""

from dataclasses import dataclass, field
from enum import Enum, auto

from trainers.envs.base import BehaviorId, Statistic
from trainers.envs.unity.process import PlayerProcess, describe_exit
from trainers.envs.unity.server import GrpcCall


class Stage(Enum):
    """How far a player has come, named for the last thing that happened."""

    LAUNCHED = auto()
    GREETED = auto()  # the handshake's first response has gone
    CONFIGURED = auto()  # and its second
    PLAYING = auto()  # agents have reported


@dataclass
class Player:
    """One life of a player. Its replacement is a new `Player` with the same number and port."""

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
        """Say what is wrong with a build, if it has exited or has been silent past the limit."""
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
