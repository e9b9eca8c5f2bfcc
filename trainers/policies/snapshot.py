"""Acting with ONNX Runtime, from a trainer's snapshot."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import onnx
import onnxruntime

from trainers.envs.base import Actions
from trainers.specs import Array, BehaviorSpec, BoolArray, FloatArray

onnxruntime.disable_telemetry_events()  # for builds that ignore ORT_DISABLE_TELEMETRY

OPENING_DECAY = 0.25
OUTWEIGHS_LOGITS = 1e4  # a factor on the noise, which stays below a masked action's penalty


class Decision(NamedTuple):
    """A policy's answer for N agents."""

    actions: Actions  # as the player gets them
    sampled: FloatArray  # [N, continuous], before clipping and scaling
    log_probs: FloatArray  # [N, continuous + branches]; zeros if the policy cannot tell
    memory: FloatArray  # [N, M]; M is 0 without an LSTM

    @classmethod
    def without_log_probs(cls, actions: Actions, memory: FloatArray) -> "Decision":
        """Return the answer of a policy that gives only its actions. Its steps can be stored."""
        return cls(
            actions, actions.continuous, np.zeros_like(np.hstack(actions), np.float32), memory
        )


class Agents(NamedTuple):
    """The N agents that are deciding, for a policy that explores differently for each."""

    slots: Array  # [N], each one's row in the actor's table, which it keeps while it plays
    decisions: Array  # [N], how many each has made so far in its episode


class Policy(Protocol):
    """Anything that can play a behavior."""

    version: int
    memory_size: int

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        """Choose an action for each of N agents."""


class PackedPolicy(Protocol):
    """A policy as plain data, for another process."""

    def unpack(self, stream: int) -> Policy:
        """Make the policy ready to act. Each `stream` gives it different noise."""


class Exploration(NamedTuple):
    """How a policy explores in training, beyond sampling its actions."""

    # The most chance that an agent samples with its last noise again. Each action is still a
    # sample of the policy, but the agent keeps going the same way.
    persistence: float = 0.0
    # The chance that an episode's first discrete action is chosen uniformly. It falls by
    # `OPENING_DECAY` with each decision.
    random_opening: float = 0.0


class Snapshot(NamedTuple):
    """A policy as plain data: arrays for a graph that takes them as inputs."""

    version: int
    graph: bytes
    arrays: Mapping[str, Array]
    exploration: Exploration = Exploration()

    def bind(self) -> onnx.ModelProto:
        """Return the graph with the arrays as its constants."""
        model = onnx.load_from_string(self.graph)
        for value in list(model.graph.input):
            if value.name in self.arrays:
                model.graph.input.remove(value)
                tensor = onnx.numpy_helper.from_array(self.arrays[value.name], value.name)
                model.graph.initializer.append(tensor)
        return model


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """Load a model to run on the calling thread, which leaves the other cores to the game."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised as well as logged
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def model_inputs(
    observations: Sequence[Array], masks: BoolArray, memory: FloatArray
) -> dict[str, Array]:
    """Lay out a batch as Unity feeds a model: floats only, with images channels-first."""
    feed = {}
    for index, values in enumerate(observations):
        if values.ndim == 4:
            scale = np.float32(1 / 255 if values.dtype == np.uint8 else 1)
            values = values.transpose(0, 3, 1, 2).astype(np.float32, order="C")
            values *= scale
        feed[f"obs_{index}"] = values
    if masks.shape[1]:
        feed["action_masks"] = masks.astype(np.float32)
    if memory.shape[1]:
        feed["recurrent_in"] = memory[:, None]
    return feed


class SnapshotPolicy:
    """Plays a snapshot with noise from a seeded generator, so that runs repeat.

    Without a generator it takes the most likely action.
    """

    def __init__(
        self, snapshot: Snapshot, spec: BehaviorSpec, rng: np.random.Generator | None
    ) -> None:
        self.snapshot, self.version, self._spec = snapshot, snapshot.version, spec
        self._session = open_session(snapshot.bind().SerializeToString())
        shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self.memory_size: int = shapes.get("recurrent_in", [0])[-1]
        self._continuous, self._choices = spec.actions.continuous, sum(spec.actions.branches)
        self._rng = rng
        self._last_noise: dict[int, FloatArray] = {}  # by agent
        self._outputs = ["log_probs"]
        self._outputs += ["continuous_actions", "sampled"] if self._continuous else []
        self._outputs += ["chosen"] if self._choices else []
        self._outputs += ["recurrent_out"] if self.memory_size else []

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        """Choose an action for each of N agents. The snapshot's exploration needs `agents`."""
        feed = model_inputs(observations, masks, memory)
        noise, chances = self._noise(len(masks)), None
        if agents and self._rng:
            self._repeat_noise(noise, agents.slots, self._rng)
            chances = self._randomize_opening(noise, agents.decisions, self._rng)
        if self._continuous:
            feed["normal_noise"] = noise[:, : self._continuous]
        if self._choices:
            feed["gumbel_noise"] = noise[:, self._continuous :]
        found = dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        if chances is not None:  # the log-probabilities must be of how the actions were chosen
            allowed = np.maximum(self._spec.actions.count_allowed(masks), 1)
            own = found["log_probs"][:, self._continuous :]
            own[:] = np.log((1 - chances) * np.exp(own) + chances / allowed)
        absent = np.empty((len(masks), 0), np.float32)
        return Decision(
            Actions(
                found.get("continuous_actions", absent), found.get("chosen", absent.view(np.int32))
            ),
            found.get("sampled", absent),
            found["log_probs"],
            found["recurrent_out"][:, 0] if self.memory_size else absent,
        )

    def pack(self) -> PackedPolicy:
        """Turn the policy into plain data, with a seed drawn from its generator."""
        seed = int(self._rng.integers(2**63)) if self._rng else None
        return _PackedSnapshot(self.snapshot, self._spec, seed)

    def _noise(self, count: int) -> FloatArray:
        """Return normal noise for the continuous actions, then Gumbel noise for each choice."""
        noise = np.zeros((count, self._continuous + self._choices), np.float32)
        if self._rng:
            noise[:, : self._continuous] = self._rng.standard_normal((count, self._continuous))
            noise[:, self._continuous :] = self._rng.gumbel(size=(count, self._choices))
        return noise

    def _repeat_noise(self, noise: FloatArray, slots: Array, rng: np.random.Generator) -> None:
        if not (persistence := self.snapshot.exploration.persistence):
            return
        # Games differ in how long it helps to keep going, so agents use 1, 2/3, 1/3 or 0 of it.
        repeats = rng.random(len(slots)) < persistence * (1 - slots % 4 / 3)
        for row, slot in enumerate(slots.tolist()):
            if repeats[row] and slot in self._last_noise:
                noise[row] = self._last_noise[slot]
            self._last_noise[slot] = noise[row].copy()

    def _randomize_opening(
        self, noise: FloatArray, decisions: Array, rng: np.random.Generator
    ) -> Array | None:
        """Make some branches' noise outweigh their logits. Return each agent's chance [N, 1]."""
        first, sizes = self.snapshot.exploration.random_opening, self._spec.actions.branches
        if not (first and sizes):
            return None
        chances: Array = first * OPENING_DECAY ** np.minimum(decisions, 20)[:, None]
        is_random = rng.random((len(noise), len(sizes))) < chances
        noise[:, self._continuous :][is_random.repeat(sizes, 1)] *= OUTWEIGHS_LOGITS
        return chances


class _PackedSnapshot(NamedTuple):
    snapshot: Snapshot
    spec: BehaviorSpec
    seed: int | None

    def unpack(self, stream: int) -> Policy:
        rng = None if self.seed is None else np.random.default_rng([self.seed, stream])
        return SnapshotPolicy(self.snapshot, self.spec, rng)
