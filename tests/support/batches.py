"""Random inputs for any behavior."""

import numpy as np

from trainers.envs.base import BehaviorId
from trainers.rollout.trajectory import EpisodeInfo, Trajectory


def random_observations(spec, count, rng):
    observations = []
    for sensor in spec.observations:
        shape = (count, *sensor.shape)
        values = (
            rng.integers(256, size=shape) if sensor.dtype == "uint8" else rng.normal(size=shape)
        )
        if sensor.kind == "entities":
            values *= rng.random((*shape[:2], 1)) < 0.6
        observations.append(values.astype(sensor.dtype))
    return observations


def random_masks(spec, count, rng):
    """Some branches come out fully masked."""
    return rng.random((count, sum(spec.actions.branches))) < 0.7


def played(policy, spec, steps, rng, *, episode=0, ending="terminal"):
    """One agent's trajectory through random observations."""
    observations, masks = random_observations(spec, steps + 1, rng), random_masks(spec, steps, rng)
    memories, decisions = [np.zeros((1, policy.memory_size), np.float32)], []
    for t in range(steps):
        seen = [values[t : t + 1] for values in observations]
        decisions.append(policy.decide(seen, masks[t : t + 1], memories[-1]))
        memories.append(decisions[-1].memory)
    return Trajectory(
        EpisodeInfo(BehaviorId("A"), episode, 0),
        ending,
        observations,
        masks,
        memory=np.concatenate(memories[:-1]),
        continuous=np.concatenate([decision.sampled for decision in decisions]),
        discrete=np.concatenate([decision.actions.discrete for decision in decisions]),
        log_probs=np.concatenate([decision.log_probs for decision in decisions]),
        versions=np.full(steps, policy.version, np.int32),
        rewards=rng.normal(size=steps).astype(np.float32),
        group_rewards=np.zeros(steps, np.float32),
    )


def piece(trajectory, start, stop, ending):
    """Steps `start` to `stop` of a trajectory, as a trajectory."""
    by_step = trajectory._fields[3 : trajectory._fields.index("groupmates")]
    cut = {field: getattr(trajectory, field)[start:stop] for field in by_step}
    observations = [values[start : stop + 1] for values in trajectory.observations]
    return trajectory._replace(ending=ending, observations=observations, **cut)
