"""How the ensemble's policy explores the real game."""

import numpy as np

from trainers.networks.transfer import LOG_SIGMA
from trainers.policies.snapshot import Snapshot
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import ACTION_SCALE
from trainers.specs import Array


class ParameterNoise:
    """Moves each weight by noise in proportion to its last change, and bounds sigma below.

    That is for the policy that collects a round, and is never saved or exported.
    """

    def __init__(self, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        ensemble, scaled = settings.ensemble, settings.network_settings.scale_actions
        self._scale, self._rng = ensemble.parameter_noise, rng
        self._min_sigma = ensemble.action_noise * (ACTION_SCALE if scaled else 1)
        self._previous: Snapshot | None = None

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        """Perturb the newest snapshot. The first has had no change, and so keeps its weights."""
        before, self._previous = (self._previous or snapshot).arrays, snapshot
        arrays: dict[str, Array] = dict(snapshot.arrays)
        for name, now in snapshot.arrays.items():
            if name.startswith("actor/"):
                noise = self._rng.standard_normal(now.shape, np.float32)
                arrays[name] = now + self._scale * np.abs(now - before[name]) * noise
        if LOG_SIGMA in arrays and self._min_sigma:
            arrays[LOG_SIGMA] = np.maximum(arrays[LOG_SIGMA], np.float32(np.log(self._min_sigma)))
        return snapshot._replace(arrays=arrays)
