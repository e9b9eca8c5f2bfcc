"""The checks that run during training, and each behavior's verdict at the end."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from trainers.console.wording import figure, gate_progress, lesson
from trainers.diagnosis.checks import NOTE, check_sample
from trainers.diagnosis.progress import RewardCurve, Trend
from trainers.diagnosis.sample import PlaySample
from trainers.diagnosis.stalled_gates import GateWatch
from trainers.diagnosis.verdict import History, describe_fall, rating_verdict, reward_verdict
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
from trainers.runs.metrics import read_metrics
from trainers.runs.recent_rewards import episodes_to_judge
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings

logger = logging.getLogger(__name__)

SAMPLE_PATIENCE = 30_000  # steps for a reward, an ending or a sensor's change to show
PATIENCE = 30_000, 500_000  # the bounds on a third of max_steps, for a curve or gate to move
CHECK_GROWTH = 1.05  # of the step, between looks at the curve
VANISHED_SHARE, VANISHED_NATS = 0.03, math.log(10)  # of branches' entropy; of a deviation
# A trained policy's actions follow from the state, and its episodes are all alike.
_NEED_RANDOM_PLAY = "ineffective-actions", "no-reward", "short-gamma", "endless-episodes"
_SYMPTOMS = "no-better-than-random", "plateau", "collapse", "stalled-gate"
_ADVICE = "Run brainyard doctor on the game, and see 'My agent does not learn' in the manual."


class TrainingMonitor:
    """Says each finding once. It is an observer, and a hook of the training loop."""

    def __init__(self, settings: RunSettings, run: Path) -> None:
        self._run, self._start = run, settings.checkpoint_settings
        self._behaviors: dict[str, _BehaviorMonitor] = {}
        self._gates: Callable[[], Sequence[Gate]] = tuple

    def __call__(self, event: Event) -> None:
        """Take in an event."""
        match event:
            case Played():
                self._gates = event.gates
                for monitor in self._behaviors.values():
                    monitor.play(event)
            case LessonChanged():
                for monitor in self._behaviors.values():
                    monitor.change_lesson(event)
            case Updated() if "Policy/Entropy" in event.scalars:
                self._behaviors[event.behavior].entropy(event.scalars["Policy/Entropy"])
            case BrainStarted(settings=BehaviorSettings() as own):
                taught = self._start.initialize_from or own.init_path or own.behavioral_cloning
                monitor = _BehaviorMonitor(event, own, random_start=not taught)
                self._behaviors[event.behavior] = monitor
                if event.step:
                    monitor.restore(self._run)

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Sample the new trajectories, and yield any new findings."""
        for trajectory in collected.trajectories:
            if sample := self._behaviors[trajectory.origin.behavior.name].sample:
                sample.add(trajectory)
        for monitor in self._behaviors.values():
            yield from monitor.check(self._gates)

    def before_end(self) -> Iterator[Event]:
        """Yield each behavior's verdict."""
        for monitor in self._behaviors.values():
            yield from monitor.conclude(self._gates())


class _BehaviorMonitor:
    def __init__(self, event: BrainStarted, settings: BehaviorSettings, random_start: bool) -> None:
        self.sample: PlaySample | None = PlaySample(event.spec)
        self._behavior, self._settings, self._actions = event.behavior, settings, event.spec.actions
        self._step = self._check_at = self._launch_step = event.step
        self._patience = min(max(settings.max_steps // 3, PATIENCE[0]), PATIENCE[1])
        self._start_episodes, self._seeks_reward = (
            episodes_to_judge(event.agents),
            "extrinsic" in settings.signals,
        )
        self._curve = RewardCurve(0, self._start_episodes)
        self._stage: int | None = None
        self._untrained = random_start and not event.step
        self._entropies: list[float] = []  # the first and the latest
        self._ratings: list[tuple[int, float]] = []
        self._gates = GateWatch(self._patience)
        self._history = History(random_start, has_learned=not self._untrained)
        self._findings: list[str] = []

    def restore(self, run: Path) -> None:
        """Take up the curve of the earlier launches' last lesson."""
        everyone = read_metrics(run)
        changes = [row.seconds for each in everyone.values() for row in each.lessons]
        self._history.random_start &= not changes
        for row in own.rewards if (own := everyone.get(self._behavior)) else ():
            if row.seconds <= max(changes, default=-1):
                self._curve.first_step = row.step
            elif row.step <= self._step:
                self._curve.add(row.step, row.mean, row.episodes, row.std)

    def play(self, event: Played) -> None:
        """Follow the episodes' rewards, or in self-play the rating."""
        self._step = event.steps.get(self._behavior, self._step)
        if (rating := event.ratings.get(self._behavior)) is not None and (
            not self._ratings or self._step >= self._check_at
        ):
            self._ratings.append((self._step, rating))
        for episode in event.episodes:
            if episode.behavior != self._behavior or self._step >= self._settings.max_steps:
                continue
            if self._stage is not None and episode.stage > self._stage:
                self._history.has_learned |= not (trend := self._curve.trend()) or trend.improved
                self._curve = RewardCurve(self._step, self._start_episodes)
                self._history.random_start = False
            self._stage = max(episode.stage, self._stage or 0)
            if episode.stage == self._stage:
                self._curve.add(self._step, episode.total_reward)

    def change_lesson(self, event: LessonChanged) -> None:
        """Note which way this behavior's curriculum has moved."""
        if event.behavior in (self._behavior, EVERY_BEHAVIOR):
            self._history.stepped_back = event.lesson < self._history.furthest.get(
                event.parameter, 0
            )
            if not self._history.stepped_back:
                self._history.furthest[event.parameter] = event.lesson

    def entropy(self, value: float) -> None:
        """Note an update's entropy."""
        self._entropies = [*self._entropies[:1], value]

    def check(self, gates: Callable[[], Sequence[Gate]]) -> Iterator[Diagnosed]:
        """Yield what is newly found. Most calls do nothing."""
        if self._step < self._check_at:
            return
        self._check_at = max(self._step + 500, int(self._step * CHECK_GROWTH))
        if self.sample and self.sample.is_complete(SAMPLE_PATIENCE):
            yield from self._report_once(self._check_sample())
        yield from self._report_once(
            self._gates.check(self._own(gates()), self._step, self._curve.best_episode)
        )
        if self._seeks_reward and not self._settings.self_play and (trend := self._curve.trend()):
            yield from self._report_once(self._check_curve(trend))

    def conclude(self, gates: Sequence[Gate]) -> Iterator[Event]:
        """Yield the verdict, after any finding that explains it."""
        if self._step == self._launch_step:
            return
        own = self._own(gates)
        if self._settings.self_play:
            state, figures = rating_verdict(self._ratings, self._untrained)
        else:
            state, figures = reward_verdict(self._curve.trend(), self._history)
        if state == "not learning" and not self._seeks_reward:
            state, figures = "cannot tell", "It does not learn from the game's rewards."
        elif state == "not learning" and self._step < self._patience:
            state, figures = "cannot tell", f"After only {self._step:,} steps: {figures}"
        if state in ("not learning", "cannot tell") and self.sample:
            yield from self._report_once(
                self._check_sample() if self.sample.covers_episodes else {}
            )
        causes = [name for name in self._findings if name not in _SYMPTOMS]
        if causes and state == "cannot tell" and self._seeks_reward:
            state = "not learning"
        if state == "not learning":
            figures += (
                f" Likely cause: {', '.join(causes)} (see above)." if causes else f" {_ADVICE}"
            )
        for gate in own:
            place = lesson(gate.lesson, gate.lesson_count)
            figures += f" {gate.parameter} is in lesson {place} (gate: {gate_progress(gate)})."
        yield Concluded(self._behavior, state, figures)

    def _own(self, gates: Sequence[Gate]) -> list[Gate]:
        """Select the gates that wait for this behavior."""
        return [g for g in gates if g.measure and g.behavior in (self._behavior, EVERY_BEHAVIOR)]

    def _report_once(self, findings: Mapping[str, str]) -> Iterator[Diagnosed]:
        for check, message in findings.items():
            if check not in self._findings:
                self._findings.append(check)
                logger.warning("%s [%s]: %s", self._behavior, check, message)
                yield Diagnosed(self._behavior, self._step, check, message)

    def _check_sample(self) -> dict[str, str]:
        assert self.sample
        sample, self.sample, found = self.sample, None, dict[str, str]()
        for check, _, message in check_sample(self._behavior, sample, self._settings):
            if check != NOTE and (self._untrained or check not in _NEED_RANDOM_PLAY):
                found[check] = f"{found.get(check, '')} {message}".strip()
        return found

    def _check_curve(self, trend: Trend) -> dict[str, str]:
        steps, now = self._step - self._curve.first_step, figure(trend.recent.mean)
        if trend.collapsed:
            return {
                "collapse": f"{describe_fall(trend)} The best model is kept: use "
                "--checkpoint=best. To train on, lower learning_rate or use "
                "hyperparameters: auto."
            }
        if trend.rising or steps < self._patience:
            return {}
        if self._history.random_start and trend.conclusive and not trend.improved:
            found = {
                "no-better-than-random": f"After {steps:,} steps the mean reward is {now}, and "
                f"random play earned {figure(trend.start.mean)}. {_ADVICE}"
            }
            if self._entropy_vanished():
                found["vanished-entropy"] = (
                    "Entropy fell from {:.3g} to {:.3g} before anything was learned, so the agent "
                    "has stopped exploring. Raise beta or init_entcoef, or lower learning_rate."
                ).format(*self._entropies)
            return found
        stuck = trend.improved and not trend.near_best_episode
        if stuck and steps >= 2 * self._patience and trend.flat:
            return {
                "plateau": f"The mean reward has stayed near {now} for {steps // 2:,} steps, "
                f"though an episode has earned {figure(trend.best_episode)}. If that was more "
                "than luck, the agent may need more observations, memory or a curriculum."
            }
        return {}

    def _entropy_vanished(self) -> bool:
        if len(self._entropies) < 2:
            return False
        first, latest = self._entropies
        if self._actions.continuous:
            branches = sum(map(math.log, self._actions.branches))
            return latest < first - branches - VANISHED_NATS
        return latest < VANISHED_SHARE * sum(map(math.log, self._actions.branches))
