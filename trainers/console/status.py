"""Where a run stands, worked out from its events."""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from math import inf, isfinite
from statistics import fmean

from trainers.envs.launch import is_unity
from trainers.episodes import MIN_SHOWN, Episode, RecentRewards, current_stats
from trainers.errors.advice import ONLY_AT_THE_START, suggestion
from trainers.events import BrainStarted, Gate, Played
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.settings.span import Span

_RATE_SECONDS = 30.0  # long enough to span both playing and learning
TREND_POINTS = 12
_FEWER_STEPS = "With trainer_type: auto, a new run would use SAC, which needs fewer steps."
_HINT_SECONDS, _HINT_SHARE = 20.0, 0.6


class BehaviorStatus:
    """One behavior's step, speed, rewards, rating and lesson."""

    def __init__(self, started: BrainStarted, now: float) -> None:
        self.name = started.behavior
        self.step = started.step
        settings = started.settings
        self.span = Span.of(settings) if settings else None  # None if it only plays
        self.anneals = bool(settings and (settings.auto or settings.max_steps == "auto"))
        self.aim = settings.success if settings else None
        self.success: float | None = None  # the recent mean, once there are enough values
        self.gate: Gate | None = None
        self.rating: float | None = None
        self.figures: dict[str, float | None] = {}  # of the columns that the user chose
        self.reward: float | None = None  # the recent mean, once there are enough episodes
        self.group_reward: float | None = None
        self.recent_episodes = 0  # those in `reward`, or else all of this lesson
        self.of_exported = False  # whether the exported model played them
        self.episodes = self.group_episodes = 0  # since the launch, as are their sums
        self.reward_sum = self.group_reward_sum = 0.0
        # The success, ELO or reward, at points evenly spread over the episodes.
        self.trend: list[float] = []
        self._trend_stride = 10
        self._played = RecentRewards()  # for a behavior that does not train, and so has no progress
        self._updated = False
        self._samples = deque([(now, started.step)])

    def add_episode(self, episode: Episode, recent: RecentRewards | None) -> None:
        """Count an episode. A group's reward is that of the last agent to leave it."""
        if recent is None:
            (recent := self._played).add(episode)
        self.episodes += 1
        self.reward_sum += episode.reward
        if episode.group and episode.result is not None:
            self.group_episodes += 1
            self.group_reward_sum += episode.group_reward
        if self.episodes % self._trend_stride == 0 and recent.count:
            level = recent.mean if self.rating is None else self.rating
            if recent.successes or not self.aim:
                self.trend.append(fmean(recent.successes) if self.aim else level)
            if len(self.trend) == 2 * TREND_POINTS:
                self.trend, self._trend_stride = self.trend[1::2], 2 * self._trend_stride

    def read_rewards(self, recent: RecentRewards | None) -> None:
        """Copy the recent means, since another thread may draw them while they change."""
        recent = recent or self._played
        self.recent_episodes, self.reward, self.group_reward = recent.count, None, None
        self.of_exported = recent.of_exported
        enough = len(successes := list(recent.successes)) >= MIN_SHOWN
        self.success = current_stats(successes).mean if enough else None
        if recent.count >= (1 if self.span is None else MIN_SHOWN):
            total, self.reward, self.group_reward = recent.current
            self.recent_episodes = int(total.episodes)

    def note_update(self, now: float) -> None:
        """Measure `rate` afresh after the first update, which waited for loading and compiling."""
        if not self._updated:
            self._updated, self._samples = True, deque([(now, self.step)])

    def sample_step(self, now: float) -> None:
        """Note the time of the current step, for `rate`."""
        self._samples.append((now, self.step))
        while now - self._samples[1][0] > _RATE_SECONDS:
            self._samples.popleft()

    @property
    def progress(self) -> float | None:
        """The fraction of its steps that is done, if it trains and its end is known."""
        if self.span is None or self.span.end == inf:
            return None
        return 1.0 if self.span.is_done(self.step) else self.step / self.span.end

    @property
    def phase(self) -> str | None:
        """The phase of a behavior that anneals into its end."""
        return self.span.phase(self.step) if self.span and self.anneals else None

    @property
    def rate(self) -> float | None:
        """The recent steps a second, once a second has passed."""
        (then, old_step), (now, step) = self._samples[0], self._samples[-1]
        return (step - old_step) / (now - then) if now - then >= 1 and self.progress != 1 else None

    @property
    def recent_trend(self) -> Sequence[float]:
        """A few points of the trend that span the episodes so far."""
        count = min(len(self.trend), TREND_POINTS)
        return [self.trend[(i + 1) * len(self.trend) // count - 1] for i in range(count)]


class RunStatus:
    """Every behavior's status, and the run's clocks."""

    def __init__(self, settings: RunSettings) -> None:
        self.behaviors: dict[str, BehaviorStatus] = {}
        self.elapsed = 0.0
        self.running = True
        self.waited = 0.0  # since the game last moved on
        self.latest: dict[str, Callable[[str], float | None]] = {}  # reads a figure, by behavior
        self._settings = settings
        self._start = 0.0
        self._suits_sac = False
        self._latest: Played | None = None
        self._start_up: Mapping[str, float] = {}

    def start(self, event: BrainStarted, now: float) -> None:
        """Add a behavior. The first one starts the clock."""
        if not self.behaviors:
            self._start = now
        self.behaviors[event.behavior] = BehaviorStatus(event, now)
        self._suits_sac |= event.suits_sac

    def play(self, event: Played) -> None:
        """Count the event's episodes, and leave the rest to `refresh`."""
        if self._latest is None:
            self._start_up = dict(event.seconds)
        self._latest = event
        for episode in event.counted:
            if behavior := self.behaviors.get(episode.behavior):
                behavior.rating = event.ratings.get(episode.behavior)
                behavior.add_episode(episode, event.recent.get(episode.behavior))

    def refresh(self, now: float) -> None:
        """Bring steps, rates, rewards and lessons up to date."""
        self.elapsed, self.waited = now - self._start, 0.0
        if self._latest is None:
            return
        gates = [gate for gate in self._latest.gates() if gate.lesson_count > 1]
        for name, behavior in self.behaviors.items():
            behavior.step = max(behavior.step, self._latest.steps.get(name, 0))
            behavior.span = self._latest.spans.get(name, behavior.span)
            behavior.rating = self._latest.ratings.get(name)
            behavior.read_rewards(self._latest.recent.get(name))
            behavior.sample_step(now)
            if latest := self.latest.get(name):
                behavior.figures = {tag: latest(tag) for tag in self._settings.console_columns}
            own = (gate for gate in gates if gate.behavior in (name, EVERY_BEHAVIOR))
            behavior.gate = min(own, key=lambda gate: gate.measure is None, default=None)

    def wait(self, now: float) -> None:
        """Move the clock on while no step is played, as during an update."""
        self.waited += now - self._start - self.elapsed
        self.elapsed = now - self._start

    @property
    def seconds_left(self) -> float | None:
        """The estimated time until the slowest behavior's end, or until `max_seconds`."""
        waits = [
            (behavior.span.end - behavior.step) / behavior.rate if behavior.rate else inf
            for behavior in self.behaviors.values()
            if behavior.span and not behavior.span.is_done(behavior.step)
        ]
        if not waits or not self.running:
            return None
        left = max(waits)
        if (limit := self._settings.checkpoint_settings.max_seconds) is not None:
            left = min(left, max(limit - self.elapsed, 0.0))
        return left if isfinite(left) else None

    @property
    def shares(self) -> Mapping[str, float]:
        """Each section's share of the time, leaving out the wait for the game to start."""
        totals = self._latest.seconds if self._latest else {}
        spent = {name: total - self._start_up.get(name, 0.0) for name, total in totals.items()}
        whole = sum(spent.values())
        return {name: seconds / whole for name, seconds in spent.items() if seconds > 0}

    @property
    def hint(self) -> str | None:
        """Advice for when training mostly waits for Unity: more players, or fewer steps."""
        env, cores = self._settings.env_settings, os.cpu_count() or 1
        if (
            self._settings.checkpoint_settings.inference
            or not is_unity(env.env_path)
            or self.elapsed < _HINT_SECONDS
            or self.shares.get("game", 0.0) < _HINT_SHARE
        ):
            return None
        advice = []
        if env.num_envs < cores:
            option = f"--num-envs={min(2 * env.num_envs, cores)}"
            command = suggestion("After Ctrl-C", "--resume", option, without=ONLY_AT_THE_START)
            advice.append(
                f"Try {option}.{command}" if env.env_path else f"Try a build with {option}."
            )
        if self._suits_sac:
            advice.append(_FEWER_STEPS)
        return "Training mostly waits for the game. " + "\n".join(advice) if advice else None
