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
# Rare events may double the buffer only after this many first buffers' worth of steps, and triple
# it after twice as many. An easy game is learned before then, with frequent updates.
EARLY_BUFFERS = 25
MAX_GROWTH = 8

# The discount's horizon, 1 / (1 - gamma), starts at this many steps. It gains as many again with
# every `HORIZON_STEPS` steps, and with every `HORIZON_EVENTS` events.
FIRST_HORIZON, HORIZON_STEPS, HORIZON_EVENTS = 50, 150_000, 5000

FIRST_ENTROPY, LAST_ENTROPY = 0.8, 0.15  # targets, as shares of the most that there can be
ENTROPY_FALL = 0.11  # for each tenfold in reward events
KEPT_EVENTS = 0.1  # the share that still counts towards that target in a new task
BETA_GAIN = 8  # beta is e times larger where the entropy is 1 / 8 below its target
MAX_BETA_FACTOR = 7
LAST_DEVIATION = 0.5  # annealing narrows the Gaussians to this share of their deviation
MAX_WIDENING = 0.07  # an extended run undoes at most this share of that in an update
RANDOM_STEPS = 10_000  # of a task, before it seeks novelty
EXPLORATION_EVENTS = 5  # after this many in a task, it seeks novelty no more

TRUSTED_EVENTS = 100  # until then, `critic_trust` rises from a half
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
    events: float = 0.0  # in the whole run
    task_events: float = 0.0  # in the current task
    kept_events: float = 0.0  # what the policy is credited with from before this task
    event_rate: float = 0.0  # per step
    exploration: float = 0.0  # from 1 while no reward is found, down to 0
    task: float = -1.0  # before the first update, none
    task_start: float = 0.0  # its first step
    annealed: float = 0.0  # how far the Gaussians have been narrowed, up to 1


class Measurements(NamedTuple):
    """What an update knows before its gradient steps."""

    position: RunPosition
    step: int
    first_buffer: int  # `buffer_size`
    events: int  # in the new steps
    steps: int
    paid_share: float  # of the new steps, those with a positive reward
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
    """Return how far to rely on the critic, up to 1. It overfits while events are few."""
    return min((1 + state.events / TRUSTED_EVENTS) / 2, 1)


def adapt(state: State, seen: Measurements) -> tuple[State, Factors]:
    """Return the state after these measurements, and the factors for this update."""
    remaining, task = seen.position
    if task != state.task:
        state = _begin_task(state, seen)
    events = state.task_events + seen.events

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
    # An agent that is paid for most steps, or is paid and never fails, has nothing to look for.
    is_paid = seen.paid_share > (0.5 if events else 0)
    waits = is_paid or seen.step - state.task_start < RANDOM_STEPS
    exploration = 0 if waits else remaining * max(1 - events / EXPLORATION_EVENTS, 0)
    kept_events = 0 if exploration else state.kept_events

    # The scale falls slowly and has a floor, so a solved task's advantages, which are noise, stay
    # small. Adam would keep its steps' size all the same, so the rate and beta shrink with them.
    size = float(np.abs(seen.returns).mean())
    peak_cost = max(PEAK_DECAY * state.peak_cost, float(np.maximum(-seen.returns, 0).mean()))
    noise = max(NOISE_SHARE * size, SHRINKAGE_SHARE * (peak_cost - size))
    scale = max(seen.advantage_std, ADVANTAGE_DECAY * state.advantage_scale, noise)
    signal = max(seen.advantage_std / scale if scale else 0, exploration, MIN_FACTOR)

    rate_scale = state.rate_scale
    if seen.kl is not None:
        factor = float(np.clip((TARGET_KL / max(seen.kl, 1e-9)) ** 0.25, *RATE_FACTORS))
        rate_scale = min(max(rate_scale * factor, MIN_FACTOR), 1)

    target = max(FIRST_ENTROPY - ENTROPY_FALL * math.log10(1 + kept_events + events), LAST_ENTROPY)
    betas = np.minimum(np.exp(BETA_GAIN * (remaining * target - seen.entropies)), MAX_BETA_FACTOR)

    annealed = max(1 - remaining, state.annealed - MAX_WIDENING)

    factors = Factors(
        learning_rate=rate_scale * signal * max(remaining, MIN_FACTOR),
        critic_learning_rate=rate_scale * critic_trust(state),
        betas=betas * signal * remaining,
        deviation=LAST_DEVIATION ** (annealed - state.annealed),
    )
    state = state._replace(
        rate_scale=rate_scale,
        advantage_scale=scale,
        peak_cost=peak_cost,
        growth=growth,
        events=state.events + seen.events,
        task_events=events,
        kept_events=kept_events,
        event_rate=event_rate,
        exploration=exploration,
        annealed=annealed,
    )
    return state, factors


def _begin_task(state: State, seen: Measurements) -> State:
    """Start the count of events again, so that a new task is explored."""
    kept = KEPT_EVENTS * (state.kept_events + state.task_events)
    if state.task < 0:
        # A policy that was trained elsewhere gets as many events as make its entropy the target.
        entropy = np.clip(seen.entropies.mean(), LAST_ENTROPY, FIRST_ENTROPY)
        kept = 10 ** ((FIRST_ENTROPY - entropy) / ENTROPY_FALL) - 1
        state = state._replace(events=kept)
    start = seen.step - seen.steps
    return state._replace(
        task=seen.position.task, task_start=start, task_events=0, kept_events=kept
    )
