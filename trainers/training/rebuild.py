"""Exporting a saved behavior whose checkpoint holds no model. This needs TensorFlow."""

import numpy as np

import trainers.algorithms  # noqa: F401 (imports TensorFlow quietly)
from trainers.networks.export.convert import convert_policy
from trainers.networks.export.unity_model import unity_model
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.snapshot import Snapshot
from trainers.runs.checkpoints import BehaviorState
from trainers.training.restore import described_policy


def rebuild_model(behavior: str, state: BehaviorState) -> bytes:
    """Export a saved behavior for Unity, from its arrays alone."""
    settings, squashed = described_policy(state)
    network = PolicyNetwork(state.spec, settings, np.random.default_rng(0), squashed=squashed)
    network.load_state_dict(state.arrays)
    snapshot = Snapshot(0, convert_policy(network), network.policy_arrays())
    labels = {**state.values["metadata"], "behavior": behavior, "step": str(state.step)}
    return unity_model(snapshot, state.spec.actions, labels)
