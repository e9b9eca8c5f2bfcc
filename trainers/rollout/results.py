"""What a collector reports, with each episode judged as a match and counted in a fair order."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from trainers.envs.base import BehaviorId, Statistic
from trainers.episodes import WINDOW, Episode
from trainers.rollout.trajectory import Trajectory
from trainers.specs import BehaviorSpec

LATE_SHARE = 0.05  # of the episodes in a mean, the most that may be missing as still in play
MAX_DRAW_MARGIN = 0.1  # a match's result is usually paid as 1, 0 or -1


class NewBehavior(NamedTuple):
    """A behavior that has asked for its first decisions, and waits for a policy."""

    behavior: str
    spec: BehaviorSpec
    agents: int  # in that first message
    teams: tuple[int, ...]  # likewise
    grouped: bool = False  # whether any of those agents was in a group


class EpisodeKey(NamedTuple):
    """Names an episode while it is being played."""

    behavior: str
    agent: tuple[int, int]  # player and id
    episode: int
    team: int = 0


@dataclass
class CollectResult:
    """All that happened since the previous call of `collect`."""

    new_behaviors: list[NewBehavior] = field(default_factory=list)
    trajectories: list[Trajectory] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    begun: dict[EpisodeKey, int] = field(default_factory=dict)  # to the agent's group
    finished: dict[EpisodeKey, Episode] = field(default_factory=dict)
    counted: dict[EpisodeKey, Episode] = field(default_factory=dict)  # see `EpisodeOrder`
    abandoned: list[EpisodeKey] = field(default_factory=list)  # these will never finish
    ratings: dict[str, float] = field(default_factory=dict)  # by behavior, under self-play
    one_sided: set[str] = field(default_factory=set)  # those rated only against other behaviors
    decisions: Counter[BehaviorId] = field(default_factory=Counter)
    requests: Counter[BehaviorId] = field(default_factory=Counter)  # messages that asked for any

    def extend(self, later: "CollectResult") -> None:
        """Add a later result's contents to this one."""
        self.new_behaviors += later.new_behaviors
        self.trajectories += later.trajectories
        self.statistics += later.statistics
        self.begun |= later.begun
        self.finished |= later.finished
        self.counted |= later.counted
        self.abandoned += later.abandoned
        self.ratings |= later.ratings
        self.one_sided |= later.one_sided
        self.decisions.update(later.decisions)
        self.requests.update(later.requests)

    def __bool__(self) -> bool:
        return bool(self.new_behaviors or self.trajectories or self.finished or self.statistics)


IsOver = Callable[[CollectResult], bool]  # whether to stop playing, given each result in turn


class EpisodeOrder:
    """Holds one behavior's finished episodes back until those that began earlier have ended too.

    The first episodes to end are a biased sample. If a goal pays 1 and the time limit is 60, all
    that end in the first 59 decisions are wins, and then many time-outs end at once.

    So that one long episode does not hold up all others, a few may be passed over. Those count
    when they end, as does any that `is_overdue` says may never end.
    """

    def __init__(self, is_overdue: Callable[[EpisodeKey], bool]) -> None:
        self._is_overdue = is_overdue
        self._queue = OrderedDict[EpisodeKey, Episode | None]()  # None is still in play
        self._passed_over: set[EpisodeKey] = set()
        self._late: dict[EpisodeKey, Episode] = {}
        self._counted = 0

    def begin(self, key: EpisodeKey) -> None:
        """Give an episode its place."""
        self._queue[key] = None

    def end(self, key: EpisodeKey, episode: Episode) -> None:
        """Take a finished episode."""
        (self._queue if key in self._queue else self._late)[key] = episode
        self._passed_over.discard(key)

    def abandon(self, key: EpisodeKey) -> None:
        """Stop waiting for an episode that will never finish."""
        self._queue.pop(key, None)
        self._passed_over.discard(key)

    def take(self) -> dict[EpisodeKey, Episode]:
        """Return the episodes whose turn has come."""
        counted, self._late = self._late, {}
        while self._queue:
            key, episode = next(iter(self._queue.items()))
            if episode:
                counted[key] = episode
            elif len(self._passed_over) + 1 <= LATE_SHARE * min(self._counted, WINDOW):
                self._passed_over.add(key)
            elif not self._is_overdue(key):
                break
            del self._queue[key]
        self._counted += len(counted)
        return counted


def judge_matches(ended: Mapping[EpisodeKey, Episode]) -> dict[EpisodeKey, Episode]:
    """Fill in the `result` of the episodes that ended in one message, from both sides' rewards.

    The higher last reward wins. A message does not say who played whom, so a team's best episode
    is paired with each other team's worst, and so on. With no opponent, 0 is the reward to beat.
    """
    teams = defaultdict[int, list[EpisodeKey]](list)
    for key in sorted(ended, key=lambda key: ended[key].last_reward):
        if ended[key].result is not None and not ended[key].interrupted:
            teams[key.team].append(key)
    judged = dict(ended)
    for team, keys in teams.items():
        others = [theirs for other, theirs in teams.items() if other != team]
        for rank, key in enumerate(keys):
            opposite = [each[-1 - rank * len(each) // len(keys)] for each in others]
            result = _result(ended[key], [ended[each] for each in opposite])
            judged[key] = ended[key]._replace(result=result)
    return judged


def _result(episode: Episode, opponents: Sequence[Episode]) -> float:
    """Return 1 for a win, 0.5 for a draw and 0 for a loss.

    A lead no larger than two steps' ordinary rewards, such as a time penalty, is a draw.
    """
    lead = episode.last_reward - (fmean(e.last_reward for e in opponents) if opponents else 0)
    margin = min(2 * max(map(_step_reward, (episode, *opponents))), MAX_DRAW_MARGIN)
    return 0.5 if abs(lead) <= margin else float(lead > 0)


def _step_reward(episode: Episode) -> float:
    return abs(episode.total_reward - episode.last_reward) / max(episode.decisions - 1, 1)
