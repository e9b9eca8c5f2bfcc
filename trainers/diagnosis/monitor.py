"""The checks that run during training, and each behavior's verdict at the end."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainers.confidence import RewardStats
from trainers.console.wording import figure, gate_progress, lesson
from trainers.diagnosis.checks import NOTE, check_sample, group_advice
from trainers.diagnosis.sample import PlaySample
from trainers.diagnosis.verdict import (
    History,
    Verdict,
    describe_fall,
    rating_verdict,
    reward_verdict,
)
from trainers.episodes import current_stats
from trainers.events import (
    BrainStarted,
    Concluded,
    Diagnosed,
    Event,
    Gate,
    LessonChanged,
    Played,
    Updated,
)
from trainers.rollout.results import CollectResult
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import EVERY_BEHAVIOR, TOTAL_REWARD
from trainers.specs import BehaviorSpec
from trainers.training.curve import Trend
from trainers.training.progress import Progress

logger = logging.getLogger(__name__)

SAMPLE_PATIENCE = 30_000  # steps for a reward, an ending or a sensor's change to show
PATIENCE = 30_000, 500_000  # the bounds on a third of max_steps, for a curve or gate to move
CHECK_GROWTH = 1.05  # of the step, between looks at the curve
VANISHED_SHARE = 0.03  # branches' entropy has vanished below this share of its maximum
VANISHED_NATS = math.log(10)  # and a Gaussian's after this fall: a tenth of its deviation
GATE_PROGRESS = 0.05  # the share of the way to a threshold that counts as getting closer
# A trained policy's actions follow from the state, and its episodes are all alike.
_NEED_RANDOM_PLAY = "ineffective-actions", "no-reward", "short-gamma", "endless-episodes"
_SYMPTOMS = "no-better-than-random", "plateau", "collapse", "stalled-gate"
MISLEADING = "misleading-reward"
_ONE_SIDED = (
    "Its ELO includes its side's advantage, so its latest model counts as its best. "
    "To measure progress, use `evaluate --against` with an earlier step."
)
_ADVICE = "Run brainyard doctor on the game, and see 'My agent does not learn' in the manual."


class TrainingMonitor:
    """Says each finding once. It is an observer, and a hook of the training loop."""

    def __init__(self, progress_of: Callable[[str], Progress]) -> None:
        self._progress_of = progress_of
        self._behaviors: dict[str, _BehaviorMonitor] = {}
        self._gates: Callable[[], Sequence[Gate]] = tuple

    def __call__(self, event: Event) -> None:
        """Take in an event."""
        match event:
            case Played():
                self._gates = event.gates
            case LessonChanged():
                for monitor in self._behaviors.values():
                    monitor.change_lesson(event)
            case Updated() if "Policy/Entropy" in event.scalars:
                self._behaviors[event.behavior].entropy(event.scalars["Policy/Entropy"])
            case BrainStarted(settings=BehaviorSettings()):
                progress = self._progress_of(event.behavior)
                self._behaviors[event.behavior] = _BehaviorMonitor(progress, event.spec)

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Sample what was played, and yield any new findings."""
        for new in collected.new_behaviors:
            own = self._progress_of(new.behavior) if new.behavior in self._behaviors else None
            if own and (advice := group_advice(new, own.settings)):
                logger.info("%s: %s", new.behavior, advice)
        for trajectory in collected.trajectories:
            if sample := self._behaviors[trajectory.origin.behavior.name].sample:
                sample.add(trajectory)
        # Behaviors that only play are left out: training against a fixed model needs no self-play.
        ended = {k: e for k, e in collected.finished.items() if k.behavior in self._behaviors}
        for name, monitor in self._behaviors.items():
            if monitor.sample:
                monitor.sample.add_endings(name, ended)
            yield from monitor.check(self._gates)

    def before_end(self) -> Iterator[Event]:
        """Yield each behavior's verdict."""
        for monitor in self._behaviors.values():
            yield from monitor.conclude(self._gates())


class _BehaviorMonitor:
    def __init__(self, progress: Progress, spec: BehaviorSpec) -> None:
        self.sample: PlaySample | None = PlaySample(spec)
        self._progress, self._actions = progress, spec.actions
        self._behavior, self._settings = progress.behavior, progress.settings
        self._check_at = self._launch_step = progress.step
        self._patience = min(max(self._settings.planned_steps // 3, PATIENCE[0]), PATIENCE[1])
        self._seeks_reward = "extrinsic" in self._settings.signals
        self._untrained = not (progress.taught or progress.step)
        self._entropies: list[float] = []  # the first and the latest
        self._ratings: list[tuple[int, float]] = []
        self._gates = _GateWatch(self._patience)
        self._furthest: dict[str, int] = {}  # each parameter's lesson, once it has moved
        self._stepped_back = False
        self._findings: list[str] = []

    def change_lesson(self, event: LessonChanged) -> None:
        """Note which way this behavior's curriculum has moved."""
        if event.behavior in (self._behavior, EVERY_BEHAVIOR):
            self._stepped_back = event.lesson < self._furthest.get(event.parameter, 0)
            if not self._stepped_back:
                self._furthest[event.parameter] = event.lesson

    def entropy(self, value: float) -> None:
        """Note an update's entropy."""
        self._entropies = [*self._entropies[:1], value]

    def check(self, gates: Callable[[], Sequence[Gate]]) -> Iterator[Diagnosed]:
        """Yield what is newly found. Most calls do nothing."""
        progress, step = self._progress, self._progress.step
        if step < self._check_at:
            return
        self._check_at = max(step + 500, int(step * CHECK_GROWTH))
        if progress.rating is not None:
            self._ratings.append((step, progress.rating))
        if self.sample and self.sample.is_complete(SAMPLE_PATIENCE):
            yield from self._report_once(self._check_sample())
        best = progress.curve.best_episode if progress.measure == "reward" else -math.inf
        yield from self._report_once(self._gates.check(self._own(gates()), step, best))
        contest = self._settings.self_play or "no-self-play" in self._findings
        if self._seeks_reward and (progress.aim or not contest) and (trend := self._trend()):
            yield from self._report_once(self._check_aim(trend))
            if MISLEADING not in self._findings:  # or else other advice would be beside the point
                yield from self._report_once(self._check_curve(trend))

    def conclude(self, gates: Sequence[Gate]) -> Iterator[Event]:
        """Yield the verdict, after any finding that explains it."""
        step, own = self._progress.step, self._own(gates)
        if step == self._launch_step:
            return
        state, figures = self._verdict()
        if state == "not learning" and not self._seeks_reward:
            state, figures = "cannot tell", "It does not learn from the game's rewards."
        elif state == "not learning" and step < self._patience:
            state, figures = "cannot tell", f"After only {step:,} steps: {figures}"
        elif state == "levelled off" and any(gate.measure == "progress" for gate in own):
            state = "cannot tell"  # more steps will bring the next lesson
        trend = self._trend()
        stuck = state in ("not learning", "cannot tell") and not (trend and trend.improved)
        if stuck and self.sample and self.sample.covers_episodes:
            yield from self._report_once(self._check_sample())
        if trend:
            yield from self._report_once(self._check_aim(trend))
        causes = [name for name in self._findings if name not in _SYMPTOMS]
        if "no-self-play" in causes and not self._progress.aim:
            state, figures = "cannot tell", "Without self_play, opposed teams have no measure."
        elif self._progress.has_one_sided_score:
            state, figures = "cannot tell", _ONE_SIDED
        elif state == "collapsed" and MISLEADING in causes:
            figures += f" Likely cause: {MISLEADING} (see above)."
        elif stuck and causes and self._seeks_reward:
            state = "not learning"
            figures += f" Likely cause: {', '.join(causes)} (see above)."
        elif state == "not learning":
            figures += f" {_ADVICE}"
        for gate in own:
            place = lesson(gate.lesson, gate.lesson_count)
            figures += f" {gate.parameter} is in lesson {place} (gate: {gate_progress(gate)})."
        yield Concluded(self._behavior, state, figures)

    def _verdict(self) -> Verdict:
        progress = self._progress
        if progress.rating is not None and not progress.aim:
            is_long = progress.step - self._launch_step >= self._patience
            ratings = [*self._ratings, (progress.step, progress.rating)]
            return rating_verdict(ratings, self._untrained, is_long, bool(progress.why_annealed))
        if trend := self._trend():
            return reward_verdict(trend, self._now(), self._history())
        if self._stepped_back:
            return Verdict("cannot tell", "It has just stepped back from a harder lesson.")
        if self._furthest and self._history().has_learned:
            return Verdict("still improving", "It has only just reached its latest lesson.")
        return Verdict("cannot tell", "Too few episodes have ended.")

    def _trend(self) -> Trend | None:
        """Summarize the curve. None in self-play, or until this launch has a score of its own."""
        progress = self._progress
        return (
            None if progress.score is None or progress.measure == "ELO" else progress.curve.trend()
        )

    def _now(self) -> RewardStats:
        return current_stats(self._progress.scores)

    def _history(self) -> History:
        progress, first_step = self._progress, self._progress.curve.first_step
        has_groups = progress.recent.count and progress.recent.current.group is not None
        name = "of own plus group reward" if has_groups and not progress.aim else progress.measure
        return History(
            random_start=progress.from_random,
            has_learned=progress.has_learned or (progress.taught and not progress.game_changes),
            is_long=progress.step - first_step >= 2 * self._patience,
            reward=f"The mean {name}",
            sign=progress.sign,
            has_stalled=bool(progress.why_annealed),
        )

    def _own(self, gates: Sequence[Gate]) -> list[Gate]:
        """Select the gates that wait for this behavior."""
        return [g for g in gates if g.measure and g.behavior in (self._behavior, EVERY_BEHAVIOR)]

    def _report_once(self, findings: Mapping[str, str]) -> Iterator[Diagnosed]:
        for check, message in findings.items():
            if check not in self._findings:
                self._findings.append(check)
                logger.warning("%s [%s]: %s", self._behavior, check, message)
                yield Diagnosed(self._behavior, self._progress.step, check, message)

    def _check_sample(self) -> dict[str, str]:
        assert self.sample
        sample, self.sample, found = self.sample, None, dict[str, str]()
        for check, _, message in check_sample(self._behavior, sample, self._settings):
            if check != NOTE and (self._untrained or check not in _NEED_RANDOM_PLAY):
                found[check] = f"{found.get(check, '')} {message}".strip()
        return found

    def _check_aim(self, trend: Trend) -> dict[str, str]:
        """Look for a reward that has risen since the success was clearly better."""
        if not (rewards := self._progress.reward_curve.trend()):
            return {}
        pairs = zip([trend.start, *trend.parts], [rewards.start, *rewards.parts], strict=True)
        success, reward = max(pairs, key=lambda pair: pair[0].mean)
        now, history = self._now(), self._history()
        fell = success.exceeds(trend.recent, z=4) and success.exceeds(now, z=2)
        if not (fell and rewards.recent.exceeds(reward, z=4)):
            return {}
        paid = history._replace(reward="the mean reward", sign=1)
        return {
            MISLEADING: f"{history.change(success, now)} while "
            f"{paid.change(reward, self._progress.recent.current.total)}. Some part of the reward "
            "pays for something other than success, so lower or remove it."
        }

    def _check_curve(self, trend: Trend) -> dict[str, str]:
        steps = self._progress.step - self._progress.curve.first_step
        now, history = self._now(), self._history()
        if trend.has_collapsed_to(trend.recent) and trend.has_collapsed_to(now):  # so no mere dip
            other = "" if self._settings.auto else " or use hyperparameters: auto"
            what = "the game's rewards have changed"
            if self._progress.curve.first_step < self._launch_step:
                what = "a resume changed the game's rewards or reward_signals"
            return {
                "collapse": f"{describe_fall(trend, now, history)} The best model is kept: "
                f"use --checkpoint=best. If {what}, that is the likely cause. "
                f"Otherwise set a lower learning_rate{other}."
            }
        if trend.rising or steps < self._patience:
            return {}
        if history.random_start and trend.conclusive and not trend.improved:
            found = {
                "no-better-than-random": f"After {steps:,} steps the mean {self._progress.measure} "
                f"is {history.show(now)}, and random play earned {history.show(trend.start)}. "
                + _ADVICE
            }
            if self._entropy_vanished():
                first, latest = self._entropies
                found["vanished-entropy"] = (
                    f"Entropy fell from {first:.3g} to {latest:.3g} before anything was learned, "
                    f"so the agent has stopped exploring. {_to_explore_more(self._settings)}"
                )
            return found
        if trend.improved and not trend.near_best_episode and history.is_long and trend.flat:
            return {
                "plateau": f"{history.reward} has stayed near {history.show(trend.recent)} for "
                f"{steps // 2:,} steps, though an episode has earned "
                f"{figure(history.sign * trend.best_episode + 0.0)}. "
                "If that was more than luck, the agent may need more observations, memory or a "
                "curriculum."
            }
        return {}

    def _entropy_vanished(self) -> bool:
        if len(self._entropies) < 2:
            return False
        first, latest = self._entropies
        branches = sum(map(math.log, self._actions.branches))
        if self._actions.continuous:
            return latest < first - branches - VANISHED_NATS
        return latest < VANISHED_SHARE * branches


def _to_explore_more(settings: BehaviorSettings) -> str:
    """Name the setting for exploration that this behavior's trainer has, if any."""
    keys = [key for key in ("beta", "init_entcoef") if hasattr(settings.hyperparameters, key)]
    return f"Set {''.join(f'a higher {key} or ' for key in keys)}a lower learning_rate."


class _Approach(NamedTuple):
    """How close a gate has come to opening."""

    phase: tuple[int, bool]  # its lesson, and whether its window is full
    reading: float  # its measure, or the episodes in a window that is still filling
    step: int


class _GateWatch:
    """Remembers how close each parameter's gate has come to opening, and when."""

    def __init__(self, patience: int) -> None:
        self._patience = patience  # in steps
        self._closest: dict[str, _Approach] = {}

    def check(self, gates: Sequence[Gate], step: int, best_episode: float) -> dict[str, str]:
        """Return a finding about the first gate that has stalled, if one has."""
        for gate in gates:
            if gate.measure == "progress" or gate.threshold is None:
                continue
            full = gate.value is not None and gate.episodes >= gate.episodes_needed
            goal = gate.threshold if full else gate.episodes_needed
            reading = gate.value if full and gate.value is not None else gate.episodes
            now = _Approach((gate.lesson, full), reading, step)
            best = self._closest.setdefault(gate.parameter, now)
            closer = abs(goal - reading) < (1 - GATE_PROGRESS) * abs(goal - best.reading)
            if now.phase > best.phase or (now.phase == best.phase and closer):
                self._closest[gate.parameter] = now
            elif step - best.step >= self._patience:
                of_reward = gate.measure in ("reward", TOTAL_REWARD)
                unreached = of_reward and -math.inf < best_episode < gate.threshold
                return {
                    "stalled-gate": f"{gate.parameter} has come no closer to leaving lesson "
                    f"{lesson(best.phase[0], gate.lesson_count)} in {step - best.step:,} "
                    f"steps (gate: {gate_progress(gate)})."
                    + (f" The best single episode earned {figure(best_episode)}." * unreached)
                    + " Lower the threshold or min_lesson_length, or make the lesson easier."
                }
        return {}
