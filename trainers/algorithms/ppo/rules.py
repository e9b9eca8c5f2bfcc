"""How `hyperparameters: auto` adapts PPO from one update to the next, as one pure function.

Most rules go by *reward events*, the rewards that tell one way of playing from another. A game
may have one in every step, or one in ten thousand. `docs/guides/auto.md` gives the evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from trainers.specs import Array, RunPosition

ENOUGH_EVENTS = 64  # in a first buffer. With a quarter as many, the buffer is twice as large.
EVENT_RATE_SMOOTHING = 0.3  # the weight of the newest buffer
GROWTH_BUFFERS = 400  # after this many first buffers' worth of steps, a buffer is √2 as large
MAX_GROWTH = 8
EARLY_BUFFERS = 25  # it takes this many to grow by one, so an easy game is learned first

FIRST_HORIZON = 50  # 1 / (1 - gamma)
HORIZON_STEPS, HORIZON_EVENTS = 150_000, 5000  # so many of either add it once more

FIRST_ENTROPY, LAST_ENTROPY = 0.8, 0.15  # targets, as shares of the most that there can be
ENTROPY_FALL = 0.11  # for each tenfold in reward events
BETA_GAIN = 8  # beta is e times larger where the entropy is 1 / 8 below its target
MAX_BETA_FACTOR = 7
LAST_DEVIATION = 0.5  # what annealing multiplies it by in all. An extended run gets it back.
RANDOM_STEPS = 10_000
EXPLORATION_EVENTS = 5  # after this many, the game's reward is left to lead

TRUSTED_EVENTS = 100
TARGET_KL = 0.04  # of an update
RATE_FACTORS = 0.7, 1.2  # the most that one update changes the learning rate by
MIN_FACTOR = 0.02

ADVANTAGE_DECAY = 0.66  # the most that the advantages' scale falls by in an update
NOISE_SHARE = 0.005  # of the returns' size. Smaller advantages are mostly the critic's error.
# Where the best return is near 0, that error is a share of what the costs have shrunk by.
SHRINKAGE_SHARE, PEAK_DECAY = 0.03, 0.9975


class State(NamedTuple):
    """What the rules carry between updates. Checkpoints hold these fields in this order."""

    rate_scale: float = 1.0  # of the learning rates, to keep the KL divergence down
    advantage_scale: float = 0.0  # what advantages are divided by
    peak_cost: float = 0.0
    growth: float = 1.0  # of the buffer, over its first size
    events: float = 0.0
    earlier_events: float = 0.0  # those before the current task
    event_rate: float = 0.0  # per step
    exploration: float = 0.0  # from 1 while no reward has been seen, down to 0
    task: float = 0.0
    remaining: float = 1.0


class Measurements(NamedTuple):
    """What an update knows before its gradient steps."""

    position: RunPosition
    step: int
    first_buffer: int  # `buffer_size`
    events: int  # in the new steps
    steps: int
    mean_reward: float
    entropies: Array  # [G], as `entropy_shares` gives them
    advantage_std: float
    returns: Array  # [N]
    kl: float | None  # of the update before


class Factors(NamedTuple):
    """What an update multiplies its settings by."""

    learning_rate: float
    critic_learning_rate: float
    betas: Array  # [G], for each branch and then the Gaussians
    deviation: float  # of the Gaussians


def discount(state: State, step: int) -> float:
    """Return the highest gamma for an update. It only ever rises.

    A short horizon has less noise, so it comes first, and stays longest where rewards are rare.
    """
    return 1 - 1 / (FIRST_HORIZON * (1 + step / HORIZON_STEPS + state.events / HORIZON_EVENTS))


def critic_trust(state: State) -> float:
    """Return how far to rely on the critic, up to 1. It first learns a few events by heart."""
    return min((1 + state.events / TRUSTED_EVENTS) / 2, 1)


def adapt(state: State, seen: Measurements) -> tuple[State, Factors]:
    """Return the state after these measurements, and the factors for this update."""
    remaining, task = seen.position
    earlier = state.earlier_events if task == state.task else state.events
    events = state.events + seen.events - earlier  # a new task is explored as the first was

    # A buffer with no reward event holds only the critic's noise, and a policy that follows noise
    # loses its entropy. Later gains are smaller, so they also need more data to stand out.
    event_rate = seen.events / seen.steps
    if state.event_rate:
        event_rate += (1 - EVENT_RATE_SMOOTHING) * (state.event_rate - event_rate)
    for_events = math.sqrt(ENOUGH_EVENTS / max(event_rate * seen.first_buffer, 1e-9))
    age = seen.step / seen.first_buffer
    for_events = min(for_events, 1 + age / EARLY_BUFFERS)
    growth = min(max(for_events, math.sqrt(1 + age / GROWTH_BUFFERS)), MAX_GROWTH)

    # Random play gets its chance first, since novelty can lead away from a reward that is near.
    # An agent that is paid for every step and never fails has nothing to look for.
    waits = seen.step < RANDOM_STEPS or (not events and seen.mean_reward > 0)
    exploration = 0 if waits else remaining * max(1 - events / EXPLORATION_EVENTS, 0)

    # The scale falls slowly and has a floor, so a solved task's advantages, which are noise, stay
    # small. Adam would keep its steps' size all the same, so the rate and beta shrink with them.
    size = float(np.abs(seen.returns).mean())
    peak_cost = max(PEAK_DECAY * state.peak_cost, float(np.maximum(-seen.returns, 0).mean()))
    noise = max(NOISE_SHARE * size, SHRINKAGE_SHARE * (peak_cost - size))
    scale = max(seen.advantage_std, ADVANTAGE_DECAY * state.advantage_scale, noise)
    signal = max(seen.advantage_std / scale if scale else 0, exploration, MIN_FACTOR)

    rate_scale = state.rate_scale
    if seen.kl:
        factor = float(np.clip((TARGET_KL / seen.kl) ** 0.25, *RATE_FACTORS))
        rate_scale = min(max(rate_scale * factor, MIN_FACTOR), 1)

    target = max(FIRST_ENTROPY - ENTROPY_FALL * math.log10(1 + events), LAST_ENTROPY)
    betas = np.minimum(np.exp(BETA_GAIN * (remaining * target - seen.entropies)), MAX_BETA_FACTOR)

    return (
        State(
            *(rate_scale, scale, peak_cost, growth),
            *(earlier + events, earlier, event_rate, exploration, task, remaining),
        ),
        Factors(
            learning_rate=rate_scale * signal * max(remaining, MIN_FACTOR),
            critic_learning_rate=rate_scale * critic_trust(state),
            betas=betas * signal * remaining,
            deviation=LAST_DEVIATION ** (state.remaining - remaining),
        ),
    )
