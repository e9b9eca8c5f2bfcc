"""What the learner and its workers send each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ray import ObjectRef

from trainers.errors import BrainyardError
from trainers.rollout.results import CollectResult
from trainers.rollout.trajectory import TrajectorySpec
from trainers.settings.parameters import Sampler
from trainers.settings.run import RunSettings
from trainers.specs import BehaviorSpec

# A `PackedPolicy` in Ray's object store, so that it crosses the network once for each node.
PolicyRef: TypeAlias = ObjectRef


class BuildArchive(NamedTuple):
    """A build in Ray's object store, as the two results of `pack_build`."""

    label: ObjectRef
    archive: ObjectRef


class WorkerConfig(NamedTuple):
    """All that a worker is started with."""

    number: int  # no other worker of this launch has it, not even a replacement
    settings: RunSettings
    learner_node: str  # the id of the learner's node
    log_dir: Path  # on that node
    build: BuildArchive | None  # None if other nodes must have the game themselves


class BehaviorConfig(NamedTuple):
    """How a worker is to play a `NewBehavior`."""

    spec: BehaviorSpec
    policy: PolicyRef
    trajectory_spec: TrajectorySpec | None
    round_steps: int  # a worker reports as soon as its trajectories hold this many steps


@dataclass
class WorkerCommands:
    """Calls on a collector, of which only the net effect is kept. They apply in this order."""

    behaviors: dict[str, BehaviorConfig] = field(default_factory=dict)
    policies: dict[tuple[str, int | None], PolicyRef] = field(default_factory=dict)  # by team
    stop_storing: set[str] = field(default_factory=set)  # behaviors that store no more
    parameters: dict[str, Sampler] = field(default_factory=dict)
    stage: int | None = None  # None if no parameters were set
    reset: bool = False

    def extend(self, later: "WorkerCommands") -> None:
        """Add newer commands, which replace any that they contradict."""
        self.behaviors |= later.behaviors
        self.policies |= later.policies
        self.stop_storing |= later.stop_storing
        self.parameters |= later.parameters
        self.stage = self.stage if later.stage is None else later.stage
        self.reset |= later.reset


@dataclass
class WorkerResult:
    """The result of any call on a worker: what has happened since its previous call."""

    node: str  # its name and address
    collected: CollectResult = field(default_factory=CollectResult)
    seconds: dict[str, float] = field(default_factory=dict)  # totals
    bad_entries: dict[str, int] = field(default_factory=dict)  # totals
    package_version: str | None = None
    messages: list[tuple[int, str]] = field(default_factory=list)  # logged, with their levels
    logs: dict[str, bytes] = field(default_factory=dict)  # players' files, by name
    failure: BrainyardError | None = None
