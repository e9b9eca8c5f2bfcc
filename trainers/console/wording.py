"""Numbers, times and lessons as the console, findings and reports write them."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from trainers.console.stream import printable
from trainers.events import Gate
from trainers.settings.parameters import Constant, Gaussian, Sampler, Uniform


def duration(seconds: float) -> str:
    """Format a time in its two largest units, such as `4m 07s`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def count(number: float) -> str:
    """Format a count in at most five characters, such as `12.3k`."""
    for suffix in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.3g}{suffix}"
        number /= 1000
    return f"{number:.3g}B"


def figure(value: float) -> str:
    """Format a reward or threshold with about four digits."""
    size = abs(value)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.1e}"
    return f"{value:,.{sum(size < limit for limit in (10, 100, 1000))}f}"


def figure_or_dash(value: float | None) -> str:
    """Format a figure that may be unknown."""
    return "-" if value is None else figure(value)


def episodes(number: int) -> str:
    """Format a number of episodes."""
    return f"{number:,} episode{'s' * (number != 1)}"


def lesson(index: int, lesson_count: int) -> str:
    """Format a lesson's place in its curriculum: the second of three, index 1, is `2/3`."""
    return f"{index + 1}/{lesson_count}"


def parameter_value(sampler: Sampler) -> str:
    """Format an environment parameter's value, or the distribution that it is drawn from."""
    match sampler:
        case Constant():
            return f"{sampler.value:g}"
        case Uniform():
            return f"uniform from {sampler.min_value:g} to {sampler.max_value:g}"
        case Gaussian():
            return f"gaussian with mean {sampler.mean:g} and st_dev {sampler.st_dev:g}"
    ranges = (f"from {low:g} to {high:g}" for low, high in sampler.intervals)
    return f"uniform {' or '.join(ranges)}"


def gate_progress(gate: Gate) -> str:
    """Format how close a behavior is to its lesson's completion criteria."""
    if gate.threshold is None:
        return ""
    if gate.episodes < gate.episodes_needed:
        return f"{gate.episodes} of {gate.episodes_needed} episodes"
    show = "{:.0%}".format if gate.measure == "progress" else figure
    reading = "-" if gate.value is None else show(gate.value)
    measure = "" if gate.measure in ("reward", "progress") else f"{printable(gate.measure)} "
    return f"{measure}{reading} of {show(gate.threshold)}"


def columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Line up columns, without wrapping, so that each row can be searched and copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if index in right else cell + gap

    return "".join("  ".join(map(pad, range(len(row)), row)).rstrip() + "\n" for row in cells)
