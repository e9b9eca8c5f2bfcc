"""An expert's demonstrations, as trajectories like those that the game gives."""

import logging
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.demos.reader import Demo, DemoError, DemoTable, load_demos, tabulate
from trainers.envs.base import BehaviorId
from trainers.envs.unity.decoder import behavior_id
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.nan_guard import LARGEST
from trainers.rollout.trajectory import Ending, EpisodeInfo, Trajectory
from trainers.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)

NO_CHOICE = -1  # stands for a recorded choice that its branch does not have

# Cloning and GAIL share one copy of a demo_path. The generator in the key stands for the behavior.
_LOADED: WeakValueDictionary[tuple[np.random.Generator, str], RolloutBatch] = WeakValueDictionary()


def demonstrations(context: TrainerContext, demo_path: str) -> RolloutBatch:
    """Load a file or a folder. Its continuous actions are in the game's units, not as sampled."""
    if loaded := _LOADED.get((context.rng, demo_path)):
        return loaded
    files = load_demos(demo_path, partial(recorded_episodes, spec=context.spec))
    episodes = [episode for file in files for episode in file]
    expert = RolloutBatch(episodes, context.settings.network_settings.sequence_length)
    report = f"{len(expert.rows):,} steps in {len(episodes):,} episodes from {demo_path}"
    logger.info("%s imitates %s.", context.behavior, report)
    if len(names := sorted({episode.origin.behavior.name for episode in episodes})) > 1:
        logger.warning(
            "%s imitates demonstrations of several behaviors: %s.", context.behavior, names
        )
    _LOADED[context.rng, demo_path] = expert
    return expert


def clip_to_policy_range(continuous: Array, network: PolicyNetwork, behavior: str) -> Array:
    """Clip recorded continuous actions to those that the policy can give the game."""
    limit = float(network.to_game(np.float32(np.inf)))
    if (largest := np.abs(continuous).max(initial=0)) > limit:
        logger.warning(
            "%s: the recorded actions reach %.3g, but the policy's stay within -1 to 1.",
            behavior,
            largest,
        )
    return continuous.clip(-limit, limit)


def recorded_episodes(demo: Demo, spec: BehaviorSpec) -> list[Trajectory]:
    """Pair each observation with the action taken on it, which the next record holds."""
    table = tabulate(demo, spec)
    if not demo.closed:
        logger.warning("%s was never closed. Recovered %d records.", demo.path, len(table.done))
    finite = np.all([_finite_rows(values) for values in (table.actions, *table.observations)], 0)
    if not finite.all():
        logger.warning("%s: left out %d records with NaN or infinity.", demo.path, (~finite).sum())
    usable = ~table.done[:-1] & table.acted[1:] & finite[:-1] & finite[1:]
    spans = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2)
    if not len(spans):
        raise DemoError(f"{demo.path} is too short: no observation has the action that followed.")
    behavior = behavior_id(demo.brain.brain_name)
    episodes = [_episode(table, spec, behavior, start, stop) for start, stop in spans.tolist()]
    if invalid := sum(int((each.discrete == NO_CHOICE).sum()) for each in episodes):
        logger.warning(
            "%s: ignoring %d discrete actions that are outside their branch.", demo.path, invalid
        )
    return episodes


def _finite_rows(values: Array) -> Array:
    """Return a mask [R] of the rows that have no NaN, infinite or huge number."""
    rows = values.reshape(len(values), -1)
    finite: Array = (rows.max(1, initial=0) < LARGEST) & (rows.min(1, initial=0) > -LARGEST)
    return finite


def _episode(
    table: DemoTable, spec: BehaviorSpec, behavior: BehaviorId, start: int, stop: int
) -> Trajectory:
    """Make the steps that saw records `start` up to `stop`, which is the final one."""
    steps, sizes = stop - start, np.array(spec.actions.branches, np.int32)
    continuous, chosen = np.hsplit(table.actions[start + 1 : stop + 1], [spec.actions.continuous])
    discrete = np.where((chosen >= 0) & (chosen < sizes), chosen, NO_CHOICE).astype(np.int32)
    # Unity does not hold a heuristic to the masks, so what the expert chose counts as allowed.
    masks = table.masks[start:stop].copy()
    step, branch = np.nonzero(discrete != NO_CHOICE)
    masks[step, (sizes.cumsum() - sizes)[branch] + discrete[step, branch]] = True
    ended = table.done[stop] and not table.interrupted[stop]
    ending: Ending = "terminal" if ended else "interrupted"
    nothing = np.zeros((steps, 0), np.float32)
    return Trajectory(
        EpisodeInfo(behavior, start, 0),
        ending,
        [values[start : stop + 1] for values in table.observations],
        masks,
        memory=nothing,
        continuous=continuous,
        discrete=discrete,
        log_probs=nothing,
        versions=np.zeros(steps, np.int32),
        rewards=table.rewards[start + 1 : stop + 1],
        group_rewards=np.zeros(steps, np.float32),
    )
