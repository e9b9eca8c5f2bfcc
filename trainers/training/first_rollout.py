"""Playing a behavior's first steps while TensorFlow loads and its trainer is built."""

import base64
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainers.envs.base import Actions
from trainers.policies.snapshot import BEFORE_TRAINER, Decision, Policy, Snapshot, SnapshotPolicy
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.settings.behavior import BehaviorSettings, SACHyperparameters
from trainers.settings.network import ACTION_SCALE, ENCODERS
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray

GRAPH = "acting_graph"


class FirstRollout(NamedTuple):
    """A policy that needs no TensorFlow, and the steps that it plays.

    Their number never depends on how soon the trainer is ready, so a seed repeats.
    """

    policy: Policy
    steps: int  # with padding, as a buffer counts them


class UntrainedPolicy:
    """Acts as a network whose head puts out zeros, which a new one very nearly does."""

    version = BEFORE_TRAINER

    def __init__(
        self, actions: ActionSpec, settings: BehaviorSettings, rng: np.random.Generator
    ) -> None:
        self._actions, self._network, self._rng = actions, settings.network_settings, rng
        self._squashed = settings.trainer.squashes_actions
        self.memory_size = self._network.memory.memory_size if self._network.memory else 0

    def decide(
        self, observations: Sequence[Array], masks: BoolArray, memory: FloatArray
    ) -> Decision:
        """Draw from a Gaussian around 0, and evenly from each branch's allowed choices."""
        agents, log_sigma = len(masks), self._network.initial_log_sigma
        noise = self._rng.standard_normal((agents, self._actions.continuous), np.float32)
        played = sampled = math.exp(log_sigma) * noise
        if self._squashed:
            played = np.tanh(sampled)
        elif self._network.scale_actions:
            played = sampled.clip(-ACTION_SCALE, ACTION_SCALE) / ACTION_SCALE
        log_probs = [-0.5 * noise**2 - log_sigma - 0.5 * math.log(2 * math.pi)]
        chosen = np.empty((agents, len(self._actions.branches)), np.int32)
        branches = np.split(masks, np.cumsum(self._actions.branches, dtype=int), 1)[:-1]
        for index, allowed in enumerate(branches):
            allowed = allowed | ~allowed.any(1, keepdims=True)
            chosen[:, index] = (self._rng.random(allowed.shape) + allowed).argmax(1)
            log_probs.append(-np.log(allowed.sum(1, keepdims=True), dtype=np.float32))
        return Decision(Actions(played, chosen), sampled, np.hstack(log_probs), memory)


def first_rollout(
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    saved: BehaviorState | None,
    rng: np.random.Generator,
) -> FirstRollout | None:
    """Plan the play up to a behavior's first update, or return None if that needs its trainer.

    Self-play needs weights for its opponents. Plug-ins, reward models and demonstrations can
    refuse a game, and should do so before anything is played.
    """
    own, network = settings.hyperparameters, settings.network_settings
    if (
        settings.trainer_type not in ("ppo", "poca", "sac")
        or settings.signals.keys() != {"extrinsic"}
        or network.vis_encode_type not in ENCODERS
        or network.deterministic
        or settings.self_play
        or settings.behavioral_cloning
    ):
        return None
    steps = own.buffer_size
    if isinstance(own, SACHyperparameters):
        steps = max(own.buffer_init_steps, own.batch_size)
    if saved is None:
        return FirstRollout(UntrainedPolicy(spec.actions, settings, rng), steps)
    # A replay buffer can be refused for its size, and an earlier release saved no graph.
    if not settings.trainer.on_policy or GRAPH not in saved.values:
        return None
    graph = zlib.decompress(base64.b64decode(saved.values[GRAPH]))
    snapshot = Snapshot(BEFORE_TRAINER, graph, saved.arrays)
    return FirstRollout(SnapshotPolicy(snapshot, spec, rng), steps)


def graph_for_resume(snapshot: Snapshot) -> Json:
    """Return what a checkpoint needs beside its arrays, for a resume to act at once."""
    return {GRAPH: base64.b64encode(zlib.compress(snapshot.graph)).decode()}
