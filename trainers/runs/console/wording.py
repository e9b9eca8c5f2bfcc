"""Figures as the console words them, and the lines that it prints to a pipe."""

from trainers.events import Gate
from trainers.runs.console.status import BrainStatus, RunStatus
from trainers.runs.console.stream import printable


def duration(seconds: float) -> str:
    """Word a time in its two largest units, such as `4m 07s`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def count(number: float) -> str:
    """Word a count in at most five characters, such as `12.3k`."""
    for suffix in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.3g}{suffix}"
        number /= 1000
    return f"{number:.3g}B"


def figure(value: float) -> str:
    """Word a reward or threshold with about four digits."""
    size = abs(value)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.1e}"
    return f"{value:,.{sum(size < limit for limit in (10, 100, 1000))}f}"


def lesson(gate: Gate) -> str:
    """Word the lesson's number and the last one's, counted from 0 like `--lesson`."""
    return f"{gate.lesson}/{gate.lesson_count - 1}"


def nearness(gate: Gate) -> str:
    """Word what still stands between a brain and its next lesson."""
    if gate.threshold is None:
        return ""
    if gate.episodes < gate.episodes_needed:
        return f"{gate.episodes} of {gate.episodes_needed} episodes"
    word = "{:.0%}".format if gate.measure == "progress" else figure
    reading = "-" if gate.value is None else word(gate.value)
    measure = "" if gate.measure in ("reward", "progress") else f"{printable(gate.measure)} "
    return f"{measure}{reading} of {word(gate.threshold)}"


def time_left(status: RunStatus) -> str:
    """Word the time left as the end of a list, or give nothing if it cannot be told."""
    left = status.seconds_left
    return "" if left is None else f", {duration(left)} left"


def shares(status: RunStatus) -> str:
    """Word where the time goes."""
    return ", ".join(f"{name} {share:.0%}" for name, share in status.shares.items())


def brain_line(brain: BrainStatus, status: RunStatus) -> str:
    """Word one brain's status as a line for a pipe."""
    done = "" if brain.progress is None else f" ({int(brain.progress * 100)}%)"
    parts = [
        f"step {brain.step:,}{done}",
        "no episode yet" if brain.reward is None else f"mean reward {figure(brain.reward)}",
    ]
    if (group_reward := brain.group_reward) is not None:
        parts.append(f"group reward {figure(group_reward)}")
    if brain.rating is not None:
        parts.append(f"ELO {brain.rating:.0f}")
    if brain.gate:
        gate = nearness(brain.gate)
        parts.append(f"lesson {lesson(brain.gate)}" + (f" (gate: {gate})" if gate else ""))
    if brain.rate is not None:
        parts.append(f"{brain.rate:,.0f} steps/s")
    when = duration(status.elapsed)
    return f"[{when:>7}] {printable(brain.name)}: {', '.join(parts)}{time_left(status)}"
