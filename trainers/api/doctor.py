"""Checking a game by playing it at random."""

import contextlib
import functools
import itertools
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from trainers.api.playing import INSPECTION_SECONDS
from trainers.api.setup import closing_game, open_curriculum, open_game, seeded
from trainers.console.wording import parameter_value
from trainers.diagnosis.checks import MIN_STEPS, NOTE, Finding, check_sample, group_advice
from trainers.diagnosis.random_play import RandomPlay, describe_episodes, play_differs
from trainers.diagnosis.sample import ENOUGH_EPISODES
from trainers.envs.base import Environment, GameClosed
from trainers.errors import GameError
from trainers.evaluation.session import OutOfTimeError, Session
from trainers.policies.model import behavior_seeds
from trainers.policies.random import RandomPolicy
from trainers.rollout.nan_guard import BadValuesError
from trainers.rollout.results import NewBehavior
from trainers.rollout.trajectory import Trajectory, TrajectorySpec
from trainers.settings.auto import Circumstances
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.options import with_api_messages
from trainers.settings.run import RunSettings
from trainers.specs import Array
from trainers.stop import StopRequest
from trainers.training.plan import plan_behavior

if TYPE_CHECKING:
    from mlagents_envs.base_env import BaseEnv

PATIENCE = 200_000  # steps for a reward, an ending or a sensor's change to show
CUTS = TrajectorySpec(horizon=64)
COMPARED_STEPS = 2000, 20_000  # at each end of a curriculum: few first, and more if alike


@with_api_messages
def diagnose(
    settings: RunSettings,
    *,
    seconds: float = 30.0,
    env: "Environment | BaseEnv | None" = None,
    stop: StopRequest | None = None,
) -> list[Finding]:
    """Play the first lesson at random, and return what will stop each behavior from learning.

    It ends once it has seen enough, or after `seconds`, and may take as long again to compare a
    curriculum's ends. A finding whose `check` is "note" is no fault.
    """
    settings, stop = seeded(settings), stop or StopRequest()
    curriculum = open_curriculum(settings, settings.checkpoint_settings.lesson)
    samples: dict[str, RandomPlay] = {}
    chosen: dict[str, BehaviorSettings] = {}
    findings: list[Finding] = []
    deadline = all_seen_at = math.inf

    def random_policy(new: NewBehavior) -> RandomPolicy:
        name, circumstances = new.behavior, Circumstances(new.spec, new.agents, new.grouped)
        given = settings.for_behavior(name, samples)
        chosen[name] = plan_behavior(name, given, circumstances).settings
        samples[name] = RandomPlay(new.spec)
        if advice := group_advice(new, chosen[name]):
            findings.append(Finding(NOTE, name, advice))
        return RandomPolicy(new.spec.actions, np.random.default_rng(behavior_seeds(settings, name)))

    with closing_game(env), open_game(settings, env, (), None) as game:
        session = Session(game, curriculum, settings.env_settings.timeout_wait, stop)
        with contextlib.suppress(GameClosed, BadValuesError):
            for collected in session.steps(random_policy, CUTS):
                for trajectory in collected.trajectories:
                    sample = samples[trajectory.origin.behavior.name]
                    if not sample.is_complete(PATIENCE):
                        sample.add(trajectory)
                for name, sample in samples.items():
                    sample.add_endings(name, collected.finished)
                now = time.monotonic()
                if collected.new_behaviors:
                    deadline, all_seen_at = min(deadline, now + seconds), now + INSPECTION_SECONDS
                complete = all(each.is_complete(PATIENCE) for each in samples.values())
                if now >= deadline or (now > all_seen_at and complete):
                    break
        collector = session.collector
        if any(each.steps >= MIN_STEPS for each in samples.values()):
            session.seconds_left = seconds
            with contextlib.suppress(GameClosed, BadValuesError):
                findings.extend(_check_parameters(session, settings, samples))
    if not samples and not stop.reason:
        raise GameError("The game showed no behavior, so there is nothing to check.")
    most = max((sample.steps for sample in samples.values()), default=0)
    if most < MIN_STEPS and not stop.reason and not any(collector.bad_entries.values()):
        raise GameError(
            f"The game played {most:,} steps, and the checks need {MIN_STEPS:,}. "
            "Let it play for longer (--seconds), or with more agents."
        )
    for name, sample in samples.items():
        if sources := collector.bad_sources(name):
            message = (
                f"{collector.bad_entries[name]:,} steps held NaN or infinite values, in "
                f"{' and '.join(sources)}. Training drops their trajectories. Look for a division "
                "by zero, or for physics that has blown up."
            )
            findings.append(Finding("not-finite", name, message))
        findings += check_sample(name, sample, chosen[name])
        findings += (Finding(check, name, message) for check, message in sample.findings())
    return sorted(findings, key=lambda finding: finding.check == NOTE)


def _check_parameters(
    session: Session, settings: RunSettings, samples: dict[str, RandomPlay]
) -> Iterator[Finding]:
    """Find the parameters whose first and last lessons play alike.

    Each is tried with the others at their first lesson, and then at their last: an enemy's speed
    does nothing while there are no enemies.
    """
    curriculum = open_curriculum(settings, None)
    rng = np.random.default_rng(behavior_seeds(settings, ""))
    easy = curriculum.parameters()
    curriculum.go_to(dict.fromkeys(easy, sys.maxsize))
    hard = curriculum.parameters()
    moving = frozenset(n for n in easy if parameter_value(easy[n]) != parameter_value(hard[n]))

    def trajectories(steps: int) -> Iterator[Trajectory]:
        for collected in session.steps(lambda new: RandomPolicy(new.spec.actions, rng), CUTS):
            yield from collected.trajectories
            if (steps := steps - sum(each.steps for each in collected.trajectories)) <= 0:
                return
        raise GameClosed  # a stop was requested, which ends the checks as a closed game does

    @functools.cache
    def play(at_hard_end: frozenset[str], steps: int) -> dict[str, Array]:
        session.collector.set_parameters(easy | {name: hard[name] for name in at_hard_end}, 0)
        return describe_episodes(trajectories(steps))

    alike, behavior = sorted(moving), next(iter(samples))
    try:
        for steps, others in itertools.product(COMPARED_STEPS, (frozenset[str](), moving)):
            for name in list(alike):
                if play_differs(play(others - {name}, steps), play(others | {name}, steps)):
                    alike.remove(name)
    except OutOfTimeError:
        message = f"No effect of {' or '.join(alike)} has shown yet. To be sure, raise --seconds."
        yield Finding(NOTE, behavior, message)
        return
    for name in alike:
        episodes = sum(map(len, play(frozenset(), COMPARED_STEPS[-1]).values()))
        is_sure = episodes >= ENOUGH_EPISODES and any(each.has_signal for each in samples.values())
        yield Finding(
            "ineffective-parameter" if is_sure else NOTE,
            behavior,
            f"Random play is alike with {name} at {parameter_value(easy[name])} and at "
            f"{parameter_value(hard[name])}, over {COMPARED_STEPS[-1]:,} steps of each. Check that "
            "the game reads that exact name with GetWithDefault as each episode begins, unless it "
            "matters only where random play does not reach.",
        )
