"""Reading finished episodes fairly: in the order in which they began, and as matches."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from trainers.events import WINDOW, Episode
from trainers.rollout.results import EpisodeKey

LATE_SHARE = 0.05  # of the episodes in a mean, the most that may be missing as still in play
MAX_DRAW_MARGIN = 0.1  # a match's result is usually paid as 1, 0 or -1


class EpisodeOrder:
    """Holds one behavior's finished episodes back until those that began earlier have ended too.

    The first episodes to end are no sample. If a goal pays 1 and the time limit is 60, all that
    end in the first 59 decisions are wins, and then many time-outs end at once.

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
    """Return 1, 0.5 or 0. A small lead that two steps' ordinary rewards explain is a draw."""
    lead = episode.last_reward - (fmean(e.last_reward for e in opponents) if opponents else 0)
    margin = min(2 * max(map(_step_reward, (episode, *opponents))), MAX_DRAW_MARGIN)
    return 0.5 if abs(lead) <= margin else float(lead > 0)


def _step_reward(episode: Episode) -> float:
    return abs(episode.total_reward - episode.last_reward) / max(episode.decisions - 1, 1)
