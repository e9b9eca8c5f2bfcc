import numpy as np
import pytest

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.errors import GameError
from trainers.evaluation.matches import play_matches
from trainers.evaluation.scoring import score_behaviors
from trainers.evaluation.watchdog import Watchdog
from trainers.policies.snapshot import Decision
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))
TIMEOUT = 10


class ScriptedGame(LockstepEnvironment):
    """Each side is (behavior, team, rule). `rule(time)` gives the ids that decide and that end.

    An ending pays 1, and each step takes a second.
    """

    def __init__(self, *sides):
        super().__init__("scripted")
        self.sides, self.time = sides, -1

    def _restart(self):
        return self._advance({})

    def _advance(self, actions):
        self.time += 1
        assert self.time < 1000, "the wait has no end"
        parts = []
        for name, team, rule in self.sides:
            deciding, ending = rule(self.time)
            zeros, ones = np.zeros(len(deciding), np.float32), np.ones(len(ending), np.float32)
            decisions = Decisions(
                deciding, [zeros[:, None]], zeros, zeros, zeros[:, None][:, :0] > 0
            )
            endings = Endings(ending, [ones[:, None]], ones, 0 * ones, ones == 0)
            parts.append(
                BehaviorStep(BehaviorId(name, team), SPEC, decisions if deciding else None, endings)
            )
        return PlayerStep(0, parts)


class IdlePolicy:
    version = memory_size = 0

    def check_fits(self, behavior, spec):
        """It fits any."""

    def decide(self, observations, masks, memory, agents):
        return Decision(Actions(observations[0], masks), observations[0], memory, memory)


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr("trainers.rollout.collector.LONGEST_WAIT", 0)
    monkeypatch.setattr("trainers.evaluation.watchdog.LONGEST_EPISODE", 100)


def playing(*sides):
    game = ScriptedGame(*sides)
    collector = LocalCollector(game)

    def steps():
        while True:
            collected = collector.collect()
            for name, spec, *_ in collected.new_behaviors:
                collector.add_behavior(name, spec, IdlePolicy())
            yield collected

    return steps(), collector, Watchdog(collector, TIMEOUT, lambda: game.time)


def score(episodes=4, **rules):
    steps, _, watchdog = playing(*((name, 0, rule) for name, rule in rules.items()))
    return score_behaviors(steps, rules, episodes, 60, watchdog)


def match(first, second):
    steps, collector, watchdog = playing(("A", 0, first), ("A", 1, second))
    return play_matches(steps, collector, {"A": IdlePolicy()}, {"A": IdlePolicy()}, 4, watchdog)


def every(length):
    return lambda time: ([0], [] if time % length else [0])


def endless(_):
    return [0], []


def gone_at(last):
    return lambda time: every(2)(time) if time < last else ([], [])


def test_an_agent_that_vanishes_is_named_and_made_up_for(caplog):
    found = score(A=lambda time: ([0] if time else [0, 1], [0]))["A"]
    assert (found.episodes, found.mean) == (4, 1)
    assert "An agent of 'A' asked for no decision in 10 s" in caplog.text


def test_a_long_episode_and_a_slow_agent_are_waited_for_with_a_notice(caplog):
    caplog.set_level("INFO")
    scores = score(1, A=every(90), B=lambda time: ([], []) if time % 8 else every(40)(time))
    assert [each.episodes for each in scores.values()] == [1, 1]
    assert "Waiting for an episode to end" in caplog.text
    assert "no decision" not in caplog.text


def test_a_paused_game_loses_no_episode():
    steps, collector, _ = playing(("A", 0, endless))
    awaited = next(collected.begun for collected in steps if collected.begun)
    watchdog = Watchdog(collector, TIMEOUT, iter(range(1000)).__next__)
    assert not any(watchdog.vanished(CollectResult(), awaited) for _ in range(500))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(endless, "limit of 100 decisions"), (lambda time: ([time], []), "one agent after another")],
)
def test_episodes_that_never_end_are_refused(rule, cause):
    with pytest.raises(GameError, match=f"'A' cannot be scored: .*{cause}"):
        score(A=rule)
    with pytest.raises(GameError, match=cause):
        match(rule, rule)


def test_an_endless_behavior_does_not_cost_the_others_their_scores(caplog):
    scores = score(A=endless, B=every(40))
    assert (scores["A"].episodes, scores["B"].episodes) == (0, 4)
    assert "'A' cannot be scored" in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (gone_at(1), gone_at(1), "every agent left"),
        (gone_at(6), every(2), "no agent of its team 0"),
        (endless, every(2), "limit of 100 decisions"),
    ],
)
def test_a_match_that_cannot_end_says_why(first, second, cause):
    with pytest.raises(GameError, match=cause):
        match(first, second)
