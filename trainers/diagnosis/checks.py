"""Checks of a game and its config, from a sample of play."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trainers.diagnosis.action_effect import actions_have_effect
from trainers.diagnosis.sample import ENOUGH_EPISODES, MIN_ENDINGS, EpisodeRewards, PlaySample
from trainers.rollout.actor import ENDLESS
from trainers.rollout.results import NewBehavior
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import Array

NOTE = "note"  # the `check` of a remark that is no fault
MIN_STEPS = 1000  # fewer show too little for any check
RAW_INPUT_SIZES = 1e-3, 100  # that a network learns from without normalizing
RAW_RETURN_SIZES = 1e-2, 1000
PLACEHOLDER_SIZE = 1e8  # normalized, float32 then has no digits left for ordinary values
FAINT_DISCOUNT = 0.02


class Finding(NamedTuple):
    """Something that will stop a behavior from learning, with the figures and the remedy."""

    check: str
    behavior: str
    message: str


Messages = Iterator[tuple[str, str]]
"""What a check yields: the name of each fault, or `NOTE`, with its message."""


def check_sample(behavior: str, sample: PlaySample, settings: BehaviorSettings) -> list[Finding]:
    """Run every check, and return the findings and notes. `auto` must have filled `settings` in."""
    if sample.steps < MIN_STEPS:
        return [Finding(NOTE, behavior, f"{sample.steps:,} steps are too few to check.")]
    found = (each for check in CHECKS for each in check(sample, settings))
    return [Finding(name, behavior, message) for name, message in found]


def constant_observations(sample: PlaySample, _: BehaviorSettings) -> Messages:
    """Find sensors that never change."""
    sensors, constant = sample.spec.observations, sample.constant_sensors
    blind = len(constant) == sum(bool(low.size) for low in sample.lows)
    for index, (low, high) in enumerate(zip(sample.lows, sample.highs, strict=True)):
        name, kind = name_sensor(sample, index), sensors[index].kind
        if index not in constant or (not blind and (low.size == 1 or sensors[index].is_goal)):
            if kind == "vector" and (fixed := np.flatnonzero(low == high)).size:
                yield NOTE, f"{name} did not change at {_indices(fixed)}. That is often normal."
        elif kind == "image" and not high.any():
            yield (
                "constant-observation",
                f"{name} was black in all {sample.steps:,} steps. A camera draws nothing under "
                "--no-graphics or in a server build. Otherwise check its Camera and culling mask.",
            )
        else:
            shown = f", from {_numbers(low)}" if kind != "image" else ""
            yield (
                "constant-observation",
                f"{name} never changed in {sample.steps:,} steps{shown}. Check that "
                "CollectObservations adds current values, that rays have the right tags and "
                "layers, and that the sensor moves with the agent.",
            )


def observation_scale(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find inputs that are too large or too small for the network as it is configured."""
    least, most = RAW_INPUT_SIZES
    for index, sensor in enumerate(sample.spec.observations):
        low, high, name = sample.lows[index], sample.highs[index], name_sensor(sample, index)
        if sensor.dtype == "uint8" or not low.size:
            continue
        sizes = np.maximum(-low, high).ravel()
        worst = int(sizes.argmax())
        seen = f"{name} has values from {low.flat[worst]:.4g} to {high.flat[worst]:.4g} at index"
        remedy = "Scale them to about -1 to 1 in the game"
        can_scale = sensor.kind == "vector" or sizes[worst] >= least  # only vectors are magnified
        if can_scale and settings.network_settings.normalize:
            if sizes[worst] >= PLACEHOLDER_SIZE:
                yield (
                    "observation-scale",
                    f"{seen} {worst}. Unless that is rare, it hides any ordinary values, even "
                    "normalized. If it stands for a missing value, send 0 and a flag instead.",
                )
        elif sizes[worst] > most or 0 < sizes[worst] < least:
            if can_scale:
                remedy += ", or set network_settings.normalize: true"
            size = "large" if sizes[worst] > most else "small"
            yield (
                "observation-scale",
                f"{seen} {worst}, too {size} for inputs that are not normalized. {remedy}.",
            )


def missing_reward(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find a game whose rewards tell no episode from another."""
    if sample.has_signal or not (sample.episodes or sample.covers_episodes):
        return
    reward = float(sample.rewards[0])
    seen = f"Every reward was the same, {reward:g}," if reward else "No reward was given"
    if np.ptp(sample.rewards):
        earned = _mean_return(sample.episodes)
        seen = f"Every episode ran as long and earned the same, {earned:.3g},"
    seen += f" in {sample.steps:,} steps and {len(sample.episodes):,} episodes."
    if settings.behavioral_cloning or settings.signals.keys() - {"extrinsic"}:
        yield NOTE, f"{seen} Learning rests on the config's other signals or demonstrations."
    else:
        yield (
            "no-reward",
            f"{seen} Check that AddReward is called. If the goal is too hard to find by chance, "
            "add a curriculum, demonstrations or curiosity.",
        )


def reward_scale(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find an outlier, or returns of a size that a critic cannot learn without normalizing."""
    signal, hyperparameters = settings.signals.get("extrinsic"), settings.hyperparameters
    if signal and (outlier := sample.reward_outlier):
        yield "reward-scale", outlier
        return
    if not signal or getattr(hyperparameters, "normalize_rewards", settings.auto):
        return
    rewards, (least, most) = sample.rewards, RAW_RETURN_SIZES
    steps = _discounted_steps(signal.gamma, sample.longest_episode)
    size = max(np.abs(rewards).max(), abs(rewards.mean()) * steps) * abs(signal.strength)
    if size >= most or (size < least and sample.has_signal):
        other = "leave normalize_rewards to auto" if settings.auto else "use hyperparameters: auto"
        yield (
            "reward-scale",
            f"Rewards run from {rewards.min():.4g} to {rewards.max():.4g}, which makes returns of "
            f"about {size:.4g}. Scale them so that an episode earns about 1, in the game or with "
            f"reward_signals.extrinsic.strength, or {other}.",
        )


def endless_episodes(sample: PlaySample, _: BehaviorSettings) -> Messages:
    """Find a game in which no episode ends."""
    if sample.episodes:
        return
    seen = f"No episode ended, though one reached {sample.longest_episode:,} decisions."
    if sample.longest_episode > ENDLESS:
        yield (
            "endless-episodes",
            f"{seen} An agent that is stuck never starts again, and there is no score to follow. "
            "Set the agent's Max Step, or call EndEpisode().",
        )
    else:
        yield NOTE, f"{seen} It takes {ENDLESS:,} to call episodes endless."


def ineffective_actions(sample: PlaySample, _: BehaviorSettings) -> Messages:
    """Find a game that ignores its actions."""
    steps = sample.transitions
    if not actions_have_effect(steps):
        yield (
            "ineffective-actions",
            f"In {len(steps.actions):,} steps, neither observations nor rewards depended on the "
            f"actions ({sample.spec.actions}). Check that OnActionReceived reads this kind of "
            "action and applies it, and that nothing pins the agent, such as a kinematic "
            "Rigidbody.",
        )


def short_discount(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find a reward that always comes so late that gamma leaves the first actions none of it."""
    if not (signal := settings.signals.get("extrinsic")):
        return
    usual = np.median(sample.rewards)
    tolerance = 1e-5 * abs(usual)  # as np.isclose, which is slow over thousands of episodes
    unusual = (np.flatnonzero(abs(each.rewards - usual) > tolerance) for each in sample.episodes)
    delays = [int(steps[0]) for steps in unusual if steps.size]
    if len(delays) < ENOUGH_EPISODES // 2:
        return
    # A penalty that ends every episode alike is nothing to learn from, at any gamma.
    returns = np.sort([each.rewards.sum() for each in sample.episodes])
    differing = ~np.isclose(returns, returns[len(returns) // 2], atol=3 * abs(usual))
    delay = min(delays)
    if differing.sum() >= MIN_ENDINGS and signal.gamma**delay < FAINT_DISCOUNT:
        yield (
            "short-gamma",
            f"No episode had a reward to learn from in its first {delay:,} decisions, and a gamma "
            f"of {signal.gamma:g} leaves {signal.gamma**delay:.2g} of one that late. Set "
            f"reward_signals.extrinsic.gamma to {1 - 1 / (2 * delay + 2):.5g}, raise the Decision "
            "Period, or reward progress on the way.",
        )


def perverse_rewards(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find a step cost that makes failing at once pay, or a step reward that makes stalling pay."""
    signal = settings.signals.get("extrinsic")
    before_end = [each.rewards[:-1] for each in sample.episodes]
    if not signal or not sum(map(len, before_end)):
        return
    low, high = np.percentile(np.concatenate(before_end), [10, 90])
    steps = _discounted_steps(signal.gamma, sample.longest_episode)
    margin = 2 * max(abs(low), abs(high))  # by which a last reward stands out from a step's
    ended = [each for each in sample.episodes if each.terminal]
    wins = [each for each in ended if each.rewards[-1] > max(high, 0) + (margin if high > 0 else 0)]
    if high < 0:
        # An ending that costs nothing extra may be the goal, unless another ending is rewarded.
        limit = high + margin / 4 if wins else low - margin / 4
        failures = [each for each in ended if each.rewards[-1] < limit]
        quick = sorted(failures, key=lambda each: len(each.rewards))[: len(failures) // 4]
        otherwise = max(high * steps, _mean_return(wins) if wins else -np.inf)
        if len(quick) >= MIN_ENDINGS and (earned := _mean_return(quick)) > otherwise:
            yield (
                "dying-pays",
                f"Failing within {len(quick[-1].rewards):,} decisions earns {earned:.3g}, which "
                f"beats playing on at {high:.3g} a step"
                + (f" and winning ({_mean_return(wins):.3g})" if wins else "")
                + ". The agent will learn to end its episodes. Lower the step cost, to about "
                "1 / Max Step, or raise the penalty for failing.",
            )
    elif low > 0 and len(wins) >= MIN_ENDINGS:
        prize = fmean(each.rewards[-1] for each in wins)
        if prize < low * steps / 2:
            yield (
                "stalling-pays",
                f"Finishing earns {prize:.3g}, but playing on at {low:.3g} a step earns about "
                f"{low * steps:.3g}. The agent will learn not to finish. Remove the step reward, "
                "or raise the final one.",
            )


def missing_self_play(sample: PlaySample, settings: BehaviorSettings) -> Messages:
    """Find teams that play against each other without `self_play`."""
    if sample.has_opposed_teams and not settings.self_play:
        yield (
            "no-self-play",
            "What one team wins, another loses, so the mean reward cannot show progress or choose "
            "the best model. Add `self_play: {}` to each side's behavior, to train against earlier "
            "policies and follow an ELO.",
        )


def group_advice(new: NewBehavior, settings: BehaviorSettings) -> str | None:
    """Remark on agents that are in groups, under a trainer that treats each one alone."""
    if not new.grouped or settings.trainer.needs_groupmates:
        return None
    return (
        f"Its agents are in groups, but {settings.trainer_type} does not see what groupmates do. "
        "If they must cooperate, set trainer_type: poca."
    )


CHECKS = (
    constant_observations,
    ineffective_actions,
    missing_reward,
    observation_scale,
    reward_scale,
    endless_episodes,
    short_discount,
    perverse_rewards,
    missing_self_play,
)


def _discounted_steps(gamma: float, steps: int) -> float:
    """Return the discounted sum of a reward of 1 on each of these steps."""
    return steps if gamma >= 1 else (1 - gamma**steps) / (1 - gamma)


def _mean_return(episodes: Sequence[EpisodeRewards]) -> float:
    return fmean(each.rewards.sum() for each in episodes)


def name_sensor(sample: PlaySample, index: int) -> str:
    """Name a sensor in a message."""
    sensor = sample.spec.observations[index]
    return f"Sensor {index} ({sensor.name}{', ' * bool(sensor.name)}{sensor})"


def _indices(indices: Array) -> str:
    return f"{'index' if len(indices) == 1 else 'indices'} {_numbers(indices)}"


def _numbers(values: Array, shown: int = 8) -> str:
    rest = f" and {values.size - shown:,} more" if values.size > shown else ""
    return ", ".join(f"{value:.4g}" for value in values.flat[:shown]) + rest
