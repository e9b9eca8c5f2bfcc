"""Models whose weights cannot be read, so that they have to be distilled."""

import numpy as np

from trainers.networks.export.convert import convert_policy
from trainers.networks.export.unity_model import unity_model
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.snapshot import Snapshot
from trainers.settings.network import NetworkSettings


def disguised(content, folder):
    """Write a model with its weights renamed."""
    foreign = folder / "Foreign.onnx"
    foreign.write_bytes(content.replace(b"actor/", b"other/"))
    return foreign


def foreign_model(spec, folder):
    """Write one that always chooses 1, of two choices."""
    network = PolicyNetwork(spec, NetworkSettings(hidden_units=4), np.random.default_rng(0))
    network.trainable["actor/head/branch_0/bias"].assign([-20, 20])
    snapshot = Snapshot(0, convert_policy(network), network.policy_arrays())
    return disguised(unity_model(snapshot, spec.actions, {}), folder)
