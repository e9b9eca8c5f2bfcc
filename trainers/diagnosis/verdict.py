"""How a behavior's learning stands at the end of a run, as a verdict and its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainers.console.wording import figure
from trainers.diagnosis.progress import Trend

ELO_GAIN, ELO_FALL = 10, 50  # a trained policy's rating wanders, so only a large fall counts


@dataclass
class History:
    """What came before the latest lesson's curve."""

    random_start: bool  # the curve began with random play
    has_learned: bool  # in an earlier lesson or launch
    stepped_back: bool = False  # from a harder lesson
    furthest: dict[str, int] = field(default_factory=dict)  # each parameter's lesson


def reward_verdict(trend: Trend | None, history: History) -> tuple[str, str]:
    """Judge the latest lesson's rewards."""
    if not trend:
        if history.stepped_back:
            return "levelled off", "It has stepped back from a harder lesson."
        if history.furthest and history.has_learned:
            return "still improving", "It has only just reached its latest lesson."
        return "cannot tell", "Too few episodes have ended."
    start, now = figure(trend.start.mean), figure(trend.recent.mean)
    if trend.collapsed:
        return "collapsed", f"{describe_fall(trend)} Use --checkpoint=best."
    too_soon_to_level = trend.improved and not (trend.conclusive or trend.near_best_episode)
    if trend.rising or (too_soon_to_level and trend.recent.mean > trend.before.mean):
        return "still improving", f"The mean reward rose from {start} to {now}."
    if trend.improved:
        return "levelled off", f"The mean reward rose from {start} to {now}, and stays there."
    if not trend.conclusive:
        return "cannot tell", f"The mean reward is {now}, and too few episodes have ended."
    if history.random_start:
        return "not learning", f"The mean reward is {now}, and random play earned {start}."
    if trend.start.exceeds(trend.recent):
        return "not learning", f"The mean reward fell from {start} to {now}."
    if not (history.has_learned or trend.near_best_episode):
        return "not learning", f"The mean reward is {now}, and has not risen in any lesson."
    return "levelled off", f"The mean reward stays near {now}."


def rating_verdict(ratings: Sequence[tuple[int, float]], untrained: bool) -> tuple[str, str]:
    """Judge a self-play behavior's ELO, given by step."""
    if len(ratings) < 8:
        return "cannot tell", "Too few matches have been played."
    (first_step, start), (step, now) = ratings[0], ratings[-1]
    earlier = next(elo for at, elo in ratings if at >= (first_step + 3 * step) / 4)
    figures = f"Its ELO went from {start:.0f} to {now:.0f}."
    if now - earlier > ELO_GAIN:
        return "still improving", figures
    learned = now - start > (ELO_GAIN if untrained else -ELO_FALL)
    return "levelled off" if learned else "not learning", figures


def describe_fall(trend: Trend) -> str:
    """Give the figures of a collapse."""
    return (
        f"The mean reward fell from {figure(trend.peak.mean)} near step {trend.peak_step:,} "
        f"to {figure(trend.recent.mean)}."
    )
