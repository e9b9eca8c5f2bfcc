"""How `hyperparameters: auto` adapts PPO from one update to the next, as one pure function.

Most rules go by *reward events*, the rewards that tell one way of playing from another. A game
may have one in every step, or one in ten thousand. A *task* begins with the run, at each new
lesson, and when a resumed game is found to pay less. `docs/guides/auto.md` gives the results.
"""

import math
from typing import NamedTuple

import numpy as np

from trainers.specs import Array, RunPosition

MOST_STEPS = 0.5  # a reward is dense if more than this share of the steps have one
ENOUGH_EVENTS = 32  # in a first buffer. With a quarter as many, the buffer is twice as large.
EVENT_RATE_SMOOTHING = 0.3  # the weight of the newest buffer
GROWTH_BUFFERS = 400  # after this many first buffers' worth of steps, a buffer is √2 as large
# Rare events may double the buffer only after this many first buffers' worth of steps, and triple
# it after twice as many. An easy game is learned before then, with frequent updates.
EARLY_BUFFERS = 25
MAX_GROWTH = 8
BUFFERS, RARE_BUFFERS = 4, 8  # that an update learns from: usually, and with rare events
RARE_EVENTS = 0.001  # per step. With more, the longer reuse only costs time.

# The discount's horizon, 1 / (1 - gamma), starts at this many steps. It gains as many again with
# every `HORIZON_STEPS` steps, and with every `HORIZON_EVENTS` events times the actions squared.
FIRST_HORIZON, HORIZON_STEPS, HORIZON_EVENTS = 50, 150_000, 5000
# While most steps are events and no episode has terminated, the next few rewards say what an action
# was worth. The horizon then starts at `NEAR_HORIZON` / actions, if that is shorter.
NEAR_HORIZON, MIN_HORIZON = 240, 10

FIRST_ENTROPY, LAST_ENTROPY = 0.8, 0.15  # targets, as shares of the most that there can be
ENTROPY_FALL = 0.11  # for each tenfold in reward events
KEPT_EVENTS = 0.3  # the share that still counts towards that target in a new task
BETA_GAIN = 8  # beta is e times larger where the entropy is 1 / 8 below its target
MAX_BETA_FACTOR = 7
FREQUENT_EVENTS = 0.03  # per step. With so many, beta rises only below `LAST_ENTROPY`.

LAST_DEVIATION = 0.5  # annealing narrows the Gaussians to this share of their deviation
MAX_WIDENING = 0.07  # an extended run undoes at most this share of that in an update
# Staying alive for a dense reward has traps, such as standing still or diving forward, which only
# a wide Gaussian leaves. There its deviation keeps this share of the first until it anneals, or
# half as much after three times `FLOOR_STEPS`.
DEVIATION_FLOOR, FLOOR_STEPS = 0.6, 2_000_000
SHORT_EPISODE = 10  # steps. A game of such episodes, like taking one shot, needs precision instead.
SURVIVAL_STEPS = 0.9  # staying alive pays if more than this share of the steps do

RANDOM_STEPS = 10_000  # of a task, before it seeks novelty
EXPLORATION_EVENTS = 5  # after this many in a task, it seeks novelty no more

TRUSTED_EVENTS = 100  # until then, `_critic_trust` rises from a half
POOR_FIT, GOOD_FIT = 0.2, 0.5  # shares of the returns' variance that the critic explains
FIT_SMOOTHING = 0.1  # the weight of the newest buffer
FIT_STEPS = 5000  # of a task, before the critic is judged
UNOBSERVED_IN_IMAGES = 0.5  # the least, with convolutions and episodes that are not short
SHORT_WEIGHT = 0.5  # of the advantages at a short λ, in a game that is fully observed
EPISODE_KL = 2.0  # the target for an update's KL divergence is this over an episode's steps
MAX_KL, MIN_SPARSE_KL, MIN_DENSE_KL = 0.04, 0.02, 0.005  # its bounds, by the kind of reward
RATE_FACTORS = 0.7, 1.2  # the most that one update changes the learning rate by
MIN_FACTOR = 0.02
MIN_CRITIC_FACTOR = 0.25  # the critic has most to relearn when the policy has moved too far

ADVANTAGE_DECAY = 0.66  # the most that the advantages' scale falls by in an update
SOLVED_RISE = 1.15  # what it rises by instead, once a survival task is solved
NOISE_SHARE = 0.005  # of the returns' size. Smaller advantages are mostly the critic's error.
# Where rewards are costs, returns shrink towards 0 as the policy improves, but that error does not.
# There it is this share of how far they have shrunk from `State.peak_cost`.
SHRINKAGE_SHARE, PEAK_DECAY = 0.03, 0.9975


class State(NamedTuple):
    """What the rules carry between updates. Checkpoints hold the first four by their order."""

    rate_scale: float = 1.0  # of the learning rates, to keep the KL divergence down
    advantage_scale: float = 0.0  # what advantages are divided by
    peak_cost: float = 0.0  # the largest mean negative return, which decays by `PEAK_DECAY`
    looks_far: float = 0.0  # 1 once an episode has terminated or events were sparse: see `discount`
    growth: float = 1.0  # of the buffer, over its first size
    buffers: float = BUFFERS  # that updates learn from
    events: float = 0.0  # in the whole run
    task_events: float = 0.0  # in the current task
    kept_events: float = 0.0  # what the policy is credited with from before this task
    event_rate: float = 0.0  # per step
    exploration: float = 0.0  # from 1 while no reward is found, down to 0
    task: float = -1.0  # before the first update, none
    task_start: float = 0.0  # its first step
    annealed: float = 0.0  # how far the Gaussians have been narrowed, up to 1
    ever_paid: float = 0.0  # 1 once a step has had a positive reward
    ever_terminated: float = 0.0  # 1 once an episode has ended other than by a time limit
    solved: float = 0.0  # see `_judge_solved`
    residual_variance: float = 0.0  # smoothed, of the returns around the critic's values
    return_variance: float = 0.0  # likewise, around their mean
    unobserved: float = 0.0  # see `_judge_critic`. It raises λ, and lowers the KL target.

    @property
    def is_dense(self) -> bool:
        """Whether most steps have a reward event."""
        return self.event_rate > MOST_STEPS


class Measurements(NamedTuple):
    """What an update knows before its gradient steps."""

    position: RunPosition
    self_play: bool
    convolves: bool  # whether the network does, as for a camera or a large grid sensor
    actions: int  # continuous ones and branches
    step: int
    first_buffer: int  # `buffer_size`
    events: int  # in the new steps
    endings: int  # episodes that ended in them
    terminations: int  # those of them that no time limit ended
    steps: int
    paid_share: float  # of the new steps, those with a positive reward
    entropies: Array  # [G], as `entropy_shares` gives them
    advantage_std: float
    returns: Array  # [N]
    kl: float | None  # of the update before
    residual_variance: float  # in the new steps, which the critic has not learned from
    return_variance: float  # likewise

    @property
    def episode_length(self) -> float:
        """The new steps for each termination."""
        return self.steps / self.terminations if self.terminations else math.inf


class Factors(NamedTuple):
    """What an update multiplies its settings by."""

    learning_rate: float
    critic_learning_rate: float
    betas: Array  # [G], for each branch and then the Gaussians
    deviation: float  # of the Gaussians
    deviation_floor: float  # the share of their first deviation below which none is to be learned


def discount(state: State, step: int, actions: int) -> float:
    """Return the highest gamma for an update. It only ever rises.

    A short horizon has less noise, so it comes first. It stays longest where rewards are rare, and
    where there are many `actions`: continuous ones and branches, each of which adds noise.
    """
    age = 1 + step / HORIZON_STEPS
    far = FIRST_HORIZON * (age + state.events / (HORIZON_EVENTS * actions**2))
    near = min(max(NEAR_HORIZON / actions, MIN_HORIZON) * age, far)
    return 1 - 1 / (far if state.looks_far else near)


def _critic_trust(state: State) -> float:
    """Return how far to rely on the critic, up to 1. It overfits while events are few."""
    return min((1 + state.events / TRUSTED_EVENTS) / 2, 1)


def short_weight(state: State) -> float:
    """Return the share of the advantages at a short λ, which are mostly the critic's opinion."""
    return SHORT_WEIGHT * (1 - state.unobserved) * _critic_trust(state)


def adapt(state: State, seen: Measurements) -> tuple[State, Factors]:
    """Return the state after these measurements, and the factors for this update."""
    before, remaining = state, seen.position.remaining
    if seen.position.task != state.task:
        state = _begin_task(state, seen)
    trust = _critic_trust(state)
    for rule in _count_events, _judge_solved, _explore, _scale_advantages:
        state = rule(state, seen)
    state = state._replace(
        growth=_growth(state, seen),
        buffers=_buffers(state, seen),
        rate_scale=_rate_scale(state, seen),
        annealed=max(1 - remaining, state.annealed - MAX_WIDENING),
    )
    state = _judge_critic(state, seen)  # last, as `seen.kl` is from before this judgment

    # Adam's steps keep their size as advantages shrink, so the rate and beta shrink with them.
    scale = state.advantage_scale
    signal = max(seen.advantage_std / scale if scale else 0, state.exploration, MIN_FACTOR)
    critic_scale = 0 if state.solved else max(state.rate_scale, MIN_CRITIC_FACTOR)
    return state, Factors(
        learning_rate=state.rate_scale * signal * max(remaining, MIN_FACTOR),
        critic_learning_rate=critic_scale * trust,
        betas=_entropy_factors(state, seen) * signal * remaining,
        deviation=LAST_DEVIATION ** (state.annealed - before.annealed),
        deviation_floor=_deviation_floor(state, seen) * LAST_DEVIATION**before.annealed,
    )


def _begin_task(state: State, seen: Measurements) -> State:
    """Start the count of events again, so that a new task is explored."""
    kept = KEPT_EVENTS * (state.kept_events + state.task_events)
    if state.task < 0:
        # A policy that was trained elsewhere gets as many events as make its entropy the target.
        entropy = np.clip(seen.entropies.mean(), LAST_ENTROPY, FIRST_ENTROPY)
        kept = 10 ** ((FIRST_ENTROPY - entropy) / ENTROPY_FALL) - 1
        state = state._replace(events=kept * seen.actions**2)  # which `discount` divides again
    start = seen.step - seen.steps
    state = state._replace(residual_variance=0, return_variance=0)
    return state._replace(
        task=seen.position.task, task_start=start, task_events=0, kept_events=kept
    )


def _count_events(state: State, seen: Measurements) -> State:
    rate = seen.events / seen.steps
    if state.event_rate:
        rate += (1 - EVENT_RATE_SMOOTHING) * (state.event_rate - rate)
    return state._replace(
        events=state.events + seen.events,
        task_events=state.task_events + seen.events,
        event_rate=rate,
        ever_paid=float(state.ever_paid or seen.paid_share > 0),
        ever_terminated=float(state.ever_terminated or seen.terminations > 0),
        looks_far=float(state.looks_far or seen.terminations > 0 or rate < MOST_STEPS),
    )


def _explore(state: State, seen: Measurements) -> State:
    """Decide how much to seek novelty.

    Random play gets its chance first, since novelty can lead away from a reward that is near.
    An agent that is paid for most steps, or is paid and never fails, has nothing to look for.
    """
    is_paid = seen.paid_share > (MOST_STEPS if state.task_events else 0)
    waits = is_paid or seen.step - state.task_start < RANDOM_STEPS
    unfound = max(1 - state.task_events / EXPLORATION_EVENTS, 0)
    exploration = 0 if waits else seen.position.remaining * unfound
    kept_events = 0 if exploration else state.kept_events
    return state._replace(exploration=exploration, kept_events=kept_events)


def _judge_solved(state: State, seen: Measurements) -> State:
    """Decide whether a survival task has no failures left, and so pays the same for ever.

    A critic that learned on from that would forget where the dangers are, so it rests. The policy
    follows it to safety, with ever smaller steps. The normalizer rests too: its moments would
    follow the agent's drift, and so change the policy with no failure to correct it.
    """
    solved = seen.paid_share > MOST_STEPS and state.task_events > 0 and not seen.events
    return state._replace(solved=float(solved))


def _pays_to_survive(state: State, seen: Measurements) -> bool:
    """Return whether nearly every step pays, until an ending or a rare penalty marks a failure."""
    return seen.paid_share > SURVIVAL_STEPS and state.looks_far > 0


def _judge_critic(state: State, seen: Measurements) -> State:
    """Estimate how partially the game is observed, from 0 to 1.

    A critic that cannot see the agent's health values food in sight above food eaten, and a policy
    that follows it learns not to eat. That matters most where every step pays alike. A camera
    shows only part of a game, and its encoder is large enough to learn the noise that this leaves.
    """
    residual, total = state.residual_variance, state.return_variance
    residual += FIT_SMOOTHING * (seen.residual_variance - residual)
    total += FIT_SMOOTHING * (seen.return_variance - total)
    unobserved = UNOBSERVED_IN_IMAGES * (seen.convolves and seen.episode_length > SHORT_EPISODE)
    if _pays_to_survive(state, seen) and not state.solved and total:
        unobserved = max(np.interp(1 - residual / total, (POOR_FIT, GOOD_FIT), (1, 0)), unobserved)
    if seen.step - seen.steps - state.task_start < FIT_STEPS:
        unobserved = 0
    return state._replace(
        residual_variance=residual, return_variance=total, unobserved=float(unobserved)
    )


def _scale_advantages(state: State, seen: Measurements) -> State:
    """Keep a solved task's advantages, which are noise, from being scaled up.

    Their scale has a floor, falls slowly, and holds in a buffer with no event.
    """
    size = float(np.abs(seen.returns).mean())
    peak_cost = max(PEAK_DECAY * state.peak_cost, float(np.maximum(-seen.returns, 0).mean()))
    noise = max(NOISE_SHARE * size, SHRINKAGE_SHARE * (peak_cost - size))
    decay = ADVANTAGE_DECAY if seen.events or state.exploration else 1
    scale = max(seen.advantage_std, decay * state.advantage_scale, noise)
    if state.solved:
        scale = max(scale, min(SOLVED_RISE * scale, seen.advantage_std / MIN_FACTOR))
    return state._replace(advantage_scale=scale, peak_cost=peak_cost)


def _growth(state: State, seen: Measurements) -> float:
    """Size the next buffer.

    One with no reward event holds only the critic's noise, and a policy that follows noise loses
    its entropy. Later gains are smaller, so they also need more data to stand out, and in long
    episodes a small buffer leaves out whole parts of the task, which the policy then forgets.
    """
    age = seen.step / seen.first_buffer
    for_events = math.sqrt(ENOUGH_EVENTS / max(state.event_rate * seen.first_buffer, 1e-9))
    for_events = min(max(for_events, 1), 1 + age / EARLY_BUFFERS)
    for_age = max(math.sqrt(1 + age / GROWTH_BUFFERS), age / GROWTH_BUFFERS)
    return min(for_events * for_age, MAX_GROWTH)


def _buffers(state: State, seen: Measurements) -> int:
    """Learn from rare events for longer, or a slow start is lost in the noise between them.

    Convolutions cost too much for that, and a survival task's rare events are its last failures.
    """
    is_rare = 0 < state.event_rate < RARE_EVENTS and not state.exploration
    has_use = not (seen.convolves or _pays_to_survive(state, seen))
    return RARE_BUFFERS if is_rare and has_use else BUFFERS


def _kl_target(state: State, seen: Measurements) -> float:
    """Return how far an update may move the policy, as a KL divergence for each step.

    The change adds up over an episode, and a buffer holds few long ones to judge it by. So in a
    game that can be lost, a large update undoes what works. That goes most for a dense reward or
    demonstrations, in which every update finds a direction.
    """
    target = MAX_KL * (1 - state.unobserved)
    if state.ever_terminated:
        target = min(EPISODE_KL * seen.endings / seen.steps, target)
    pays_often = state.is_dense or _pays_to_survive(state, seen)
    return max(target, MIN_DENSE_KL if pays_often else MIN_SPARSE_KL)


def _rate_scale(state: State, seen: Measurements) -> float:
    if seen.kl is None:
        return state.rate_scale
    factor = float(np.clip((_kl_target(state, seen) / max(seen.kl, 1e-9)) ** 0.25, *RATE_FACTORS))
    return min(max(state.rate_scale * factor, MIN_FACTOR), 1)


def _deviation_floor(state: State, seen: Measurements) -> float:
    has_traps = state.looks_far and state.is_dense and seen.episode_length > SHORT_EPISODE
    return DEVIATION_FLOOR / math.sqrt(1 + seen.step / FLOOR_STEPS) if has_traps else 0


def _entropy_factors(state: State, seen: Measurements) -> Array:
    """Return the factors on beta [G] that steer each entropy into a range.

    Noise and self-play drain the entropy, so it is held at its target. It may fall further where
    events are frequent, since success can take many right actions in a row. Until a game has paid,
    only its terminations count for that: its other events may be trivial costs.
    """
    target = FIRST_ENTROPY - ENTROPY_FALL * math.log10(1 + state.kept_events + state.task_events)
    rate = state.event_rate if state.ever_paid else min(state.event_rate, 1 / seen.episode_length)
    held = 1 if seen.self_play else max(1 - rate / FREQUENT_EVENTS, 0)
    low, high = seen.position.remaining * np.maximum([held * target, target], LAST_ENTROPY)
    shortfalls = seen.entropies.clip(low, high) - seen.entropies
    factors: Array = np.minimum(np.exp(BETA_GAIN * shortfalls), MAX_BETA_FACTOR)
    return factors
