"""The live table that a terminal shows while a run goes on."""

from collections.abc import Mapping, Sequence

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from trainers.console.status import TREND_POINTS, BehaviorStatus, RunStatus
from trainers.console.stream import printable
from trainers.console.wording import (
    count,
    duration,
    figure,
    figure_or_dash,
    gate_progress,
    lesson,
)

ACCENT = "cyan"
_GAP, _BAR, _SHORTEST_NAME = 2, 10, 8
_SPARKS = "▁▂▃▄▅▆▇"
# The columns from left to right, with their headings.
_HEADINGS = {
    "name": "Behavior",
    "bar": "",
    "percent": "Done",
    "phase": "Phase",
    "steps": "Steps",
    "rate": "Steps/s",
    "success": "Success",
    "reward": "Reward",
    "group": "Group",
    "elo": "ELO",
    "trend": "",
    "lesson": "Lesson",
    "title": "",
    "gate": "Gate",
}
_CHOSEN = "chosen/"  # before the tag of a column that the user chose
# Figures are right-aligned in at least this width, so that columns hold still as they change.
_FIGURE_WIDTHS = {
    "percent": 4,
    "steps": 5,
    "rate": 7,
    "success": 7,
    "reward": 6,
    "group": 6,
    "elo": 5,
}
_DROP_ORDER = (
    "title",
    "trend",
    "bar",
    "rate",
    "gate",
    "percent",
    "lesson",
    "phase",
    "steps",
    "group",
)


class StatusTable:
    """The live table: a row per behavior, with as many columns as the terminal has room for."""

    def __init__(self, status: RunStatus) -> None:
        self._status = status

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        status, room = self._status, options.max_width - 1
        plain = options.ascii_only or options.legacy_windows
        rows = [_cells(behavior, plain) for behavior in status.behaviors.values()]
        widths = _fit(rows, room)
        headings = {key: Text(_heading(key), "dim") for key in widths}
        lines = [Text(), *(_line(row, widths, plain) for row in (headings, *rows)), Text()]

        times = f"{duration(status.elapsed)} elapsed{time_left(status)}"
        if status.waited >= 1:
            times += f", learning or saving for {duration(status.waited)}"
        shares = time_shares(status)
        if len(times) + len(shares) + 3 <= room:
            lines.append(Text.assemble(times, "   ", (shares, "dim")))
        else:
            lines += [Text(times), *Text(shares, "dim").wrap(console, room)]
        if hint := status.hint:
            lines += Text(hint, "yellow").wrap(console, room)
        for line in lines:
            line.rstrip()
            line.truncate(room)
            yield line
        yield Text()  # the cursor rests here, where an echoed ^C disturbs nothing


def _cells(behavior: BehaviorStatus, plain: bool) -> dict[str, Text]:
    cells = {
        "name": Text(printable(behavior.name), "bold"),
        "steps": Text(count(behavior.step)),
        "rate": Text("-" if behavior.rate is None else count(round(behavior.rate))),
        "reward": Text(figure_or_dash(behavior.reward), "bold"),
    }
    if behavior.aim:
        cells["success"] = Text(figure_or_dash(behavior.success), "bold")
    if behavior.phase:
        cells["phase"] = Text(behavior.phase, "dim")
    if (group_reward := behavior.group_reward) is not None:
        cells["group"] = Text(figure(group_reward), "bold")
    if behavior.rating is not None:
        cells["elo"] = Text(f"{behavior.rating:.0f}", "bold")
    if (progress := behavior.progress) is not None:
        done, to_do = "=-" if plain else "━─"
        filled = int(progress * _BAR)
        cells["bar"] = Text.assemble(
            (done * filled, "green" if progress == 1 else ACCENT), (to_do * (_BAR - filled), "dim")
        )
        cells["percent"] = Text(f"{int(progress * 100)}%")
    if behavior.span and not plain:
        cells["trend"] = Text(_sparkline(behavior.recent_trend), ACCENT)
    if gate := behavior.gate:
        cells["lesson"] = Text(lesson(gate.lesson, gate.lesson_count))
        cells["title"] = Text(printable(gate.lesson_name), "dim")
        cells["gate"] = Text(gate_progress(gate))
    for tag, value in behavior.figures.items():
        cells[_CHOSEN + tag] = Text(figure_or_dash(value))
    return cells


def _heading(key: str) -> str:
    return _HEADINGS.get(key, printable(key.rpartition("/")[2]))


def _sparkline(values: Sequence[float]) -> str:
    if len(values) < 2:
        return ""
    low, span = min(values), (max(values) - min(values)) or 1.0
    levels = (round((value - low) / span * (len(_SPARKS) - 1)) for value in values)
    return "".join(_SPARKS[level] for level in levels).ljust(TREND_POINTS)


def _fit(rows: Sequence[Mapping[str, Text]], room: int) -> dict[str, int]:
    """Choose the columns and their widths. Long names are cut before any column is dropped."""
    widths = {}
    for key in _HEADINGS | {key: "" for row in rows for key in row if key not in _HEADINGS}:
        if widest := max((row[key].cell_len for row in rows if key in row), default=0):
            widths[key] = max(widest, len(_heading(key)), _FIGURE_WIDTHS.get(key, 0))

    def spare() -> int:
        return room - sum(widths.values()) - _GAP * (len(widths) - 1)

    name = widths.get("name", 0)
    widths["name"] = min(name, max(room // 4, _SHORTEST_NAME))
    for key in _DROP_ORDER:
        if spare() < 0:
            widths.pop(key, None)
    widths["name"] = max(min(name, widths["name"] + spare()), 1)
    return widths


def _line(cells: Mapping[str, Text], widths: Mapping[str, int], plain: bool) -> Text:
    parts = []
    for key, width in widths.items():
        cell = cells.get(key, Text())
        cell.truncate(width, overflow="crop" if plain else "ellipsis")
        cell.align("right" if key in _FIGURE_WIDTHS or key not in _HEADINGS else "left", width)
        parts.append(cell)
    return Text(" " * _GAP).join(parts)


def time_left(status: RunStatus) -> str:
    """Format the time left as the end of a list, or return nothing if it is unknown."""
    left = status.seconds_left
    return "" if left is None else f", {duration(left)} left"


def time_shares(status: RunStatus) -> str:
    """Format where the time goes."""
    return ", ".join(f"{name} {share:.0%}" for name, share in status.shares.items())
