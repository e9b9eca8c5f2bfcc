"""How a behavior's learning stands at the end of a run, as a verdict and its figures.

"Levelled off" invites shipping the model, so it takes evidence that more steps would not help.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trainers.confidence import RewardStats
from trainers.console.wording import figure
from trainers.training.curve import Trend
from trainers.training.progress import ELO_FALL

ELO_GAIN = 10
TOO_SOON = "It is too soon to say whether more steps would help."


class Verdict(NamedTuple):
    """One of the states that `Concluded` lists, and the figures behind it."""

    state: str
    explanation: str


class History(NamedTuple):
    """What else is known of a curve."""

    random_start: bool  # it began with random play
    has_learned: bool  # before it began: in an earlier lesson, another run or from demonstrations
    is_long: bool  # it has lasted long enough for a slow gain to show
    reward: str = "The mean reward"  # what to call its values
    sign: int = 1  # the factor from its scores to those values
    has_stalled: bool = False  # `max_steps: auto` found so. A later rise comes from annealing.

    def show(self, scores: RewardStats) -> str:
        """Format a mean score as users know it."""
        return figure(self.sign * scores.mean + 0.0)  # the sum has no negative zero

    def change(self, old: RewardStats, new: RewardStats, when: str = "") -> str:
        """Describe a change, as in `The mean reward rose from 1 to 2`."""
        verb = "rose" if self.sign * (new.mean - old.mean) >= 0 else "fell"
        return f"{self.reward} {verb} from {self.show(old)}{when} to {self.show(new)}"


def reward_verdict(trend: Trend, now: RewardStats, history: History) -> Verdict:
    """Judge the latest lesson's curve. `now` is the latest episodes, which the console shows."""
    reward, start, current = history.reward, history.show(trend.start), history.show(now)
    if trend.has_collapsed_to(now):
        return Verdict("collapsed", f"{describe_fall(trend, now, history)} Use --checkpoint=best.")
    rose = history.change(trend.start, now)
    if history.has_stalled and trend.improved:
        return Verdict("levelled off", f"{rose}.")
    moved = abs(now.mean - trend.recent.mean) > 0.1 * trend.gain  # since the last quarter began
    taking_off = moved and now.exceeds(trend.recent) and now.exceeds(trend.peak, z=0)
    falling = moved and trend.recent.exceeds(now)
    if (trend.rising and not falling) or (taking_off and now.exceeds(trend.start)):
        return Verdict("still improving", f"{rose}.")
    if trend.improved:
        settled = (trend.settled and trend.near_best_episode) or (trend.flat and history.is_long)
        if (trend.at_best_episode or settled) and not falling:
            return Verdict("levelled off", f"{rose}, and stays there.")
        if trend.peak.exceeds(now) and trend.peak.mean - now.mean > 0.1 * trend.gain:
            return Verdict("cannot tell", f"{describe_fall(trend, now, history)} It may recover.")
        return Verdict("cannot tell", f"{rose}. {TOO_SOON}")
    if not trend.conclusive:
        return Verdict("cannot tell", f"{reward} is {current}, and too few episodes have ended.")
    if history.random_start:
        return Verdict("not learning", f"{reward} is {current}, and random play earned {start}.")
    if trend.start.exceeds(trend.recent):
        return Verdict("not learning", f"{history.change(trend.start, now)}.")
    if not (history.has_learned or trend.near_best_episode):
        return Verdict("not learning", f"{reward} is {current}, and has not improved.")
    if history.is_long or history.has_stalled:
        return Verdict("levelled off", f"{reward} stays near {current}.")
    return Verdict("cannot tell", f"{reward} stays near {current}. {TOO_SOON}")


def rating_verdict(
    ratings: Sequence[tuple[int, float]], untrained: bool, is_long: bool, has_stalled: bool
) -> Verdict:
    """Judge a self-play behavior's ELO, given by step."""
    if len(ratings) < 8:
        return Verdict("cannot tell", "Too few matches have been played.")
    (first_step, start), (step, now) = ratings[0], ratings[-1]
    earlier = next(elo for at, elo in ratings if at >= (first_step + 3 * step) / 4)
    figures, gain, late_gain = (
        f"Its ELO went from {start:.0f} to {now:.0f}.",
        now - start,
        now - earlier,
    )
    rising = late_gain > ELO_GAIN or (gain > ELO_GAIN and late_gain > 0.1 * gain)
    if rising and not has_stalled:
        return Verdict("still improving", figures)
    if gain <= (ELO_GAIN if untrained else -ELO_FALL):
        return Verdict("not learning", figures)
    if is_long or has_stalled:
        return Verdict("levelled off", figures)
    return Verdict("cannot tell", f"{figures} {TOO_SOON}")


def describe_fall(trend: Trend, now: RewardStats, history: History) -> str:
    """Give the figures of a fall from the curve's best part."""
    return f"{history.change(trend.peak, now, f' near step {trend.peak_step:,}')}."
