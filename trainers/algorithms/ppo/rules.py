"""How `hyperparameters: auto` adapts PPO from one update to the next, as one pure function.

Most rules go by *reward events*, the rewards that tell one way of playing from another. A game
may have one in every step, or one in ten thousand. `docs/guides/auto.md` gives the evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from trainers.specs import Array, RunPosition

EVENTS_PER_BUFFER = 16
EVENT_RATE_SMOOTHING = 0.3  # the weight of the newest buffer
GROWTH_BUFFERS = 400  # after this many first buffers' worth of steps, a buffer is √2 as large
MAX_EVENT_GROWTH, MAX_GROWTH = 4, 8

FIRST_HORIZON, HORIZON_STEPS = 100, 300_000

FIRST_ENTROPY, LAST_ENTROPY = 0.8, 0.15  # targets, as shares of the most that there can be
ENTROPY_FALL = 0.11  # for each tenfold in reward events
BETA_GAIN = 8  # beta is e times larger where the entropy is 1 / 8 below its target
MAX_BETA_FACTOR = 7
EXPLORATION_EVENTS = 30  # after this many, the game's reward is left to lead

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
    events: float = 0.0  # in the current task
    event_rate: float = 0.0  # per step
    exploration: float = 0.0  # from 1 while no reward has been seen, down to 0
    task: float = 0.0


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


def discount(step: int) -> float:
    """Return the highest gamma at this step. A short horizon has less noise, so it comes first."""
    return 1 - 1 / (FIRST_HORIZON * (1 + step / HORIZON_STEPS))


def adapt(state: State, seen: Measurements) -> tuple[State, Factors]:
    """Return the state after these measurements, and the factors for this update."""
    remaining, task = seen.position
    events = seen.events + (state.events if task == state.task else 0)

    # A buffer with no reward event holds only the critic's noise, and a policy that follows noise
    # loses its entropy. Later gains are smaller, so they also need more data to stand out.
    event_rate = seen.events / seen.steps
    if state.event_rate:
        event_rate += (1 - EVENT_RATE_SMOOTHING) * (state.event_rate - event_rate)
    for_events = EVENTS_PER_BUFFER / max(event_rate * seen.first_buffer, 1e-9)
    for_age = math.sqrt(1 + seen.step / seen.first_buffer / GROWTH_BUFFERS)
    growth = max(min(for_events, MAX_EVENT_GROWTH), min(for_age, MAX_GROWTH))

    # An agent that is paid for every step and never fails has nothing to look for.
    is_content = not events and seen.mean_reward > 0
    exploration = 0 if is_content else remaining * max(1 - events / EXPLORATION_EVENTS, 0)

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
        State(rate_scale, scale, peak_cost, growth, events, event_rate, exploration, task),
        Factors(
            learning_rate=rate_scale * signal * max(remaining, MIN_FACTOR),
            critic_learning_rate=rate_scale,
            betas=betas * signal * remaining,
        ),
    )
