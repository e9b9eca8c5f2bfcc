"""Drawing pages, which have no script and load nothing, and the SVG charts in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from trainers.console import wording
from trainers.console.stream import printable
from trainers.errors import OutputError
from trainers.report.estimates import Band, Line
from trainers.runs.storage import write_atomically, writing_output
from trainers.specs import Array

_SIGNATURE = b'<meta name="generator" content="Brainyard">'
_TICKS = 6
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def render(template: str, **values: object) -> str:
    """Fill in a template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainers.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=wording.figure, short=wording.count, duration=wording.duration
    )
    return environment.get_template(template).render(values)


def check_output(path: Path) -> None:
    """Raise `OutputError` unless a page may be written here. Only an earlier page is replaced."""
    with writing_output(path):
        if path.exists() and not (
            path.is_file() and (not path.stat().st_size or _SIGNATURE in path.read_bytes())
        ):
            raise OutputError(f"{path} exists and is not a report. Choose another --output.")


def write_page(path: Path, page: str) -> None:
    """Write a page, in place of nothing but an earlier one."""
    check_output(path)
    with writing_output(path):
        write_atomically(path, page.encode())


class Tick(NamedTuple):
    """A labeled place on an axis."""

    at: float
    label: str


class Shape(NamedTuple):
    """An SVG path. `kind` is its style, and `color` the number of its group."""

    kind: str
    color: int
    path: str
    title: str


class Mark(NamedTuple):
    """A highlighted point, such as a lesson change."""

    x: float
    y: float
    color: int
    title: str


@dataclass(frozen=True)
class Axis:
    """A range of values, and the round ones within it."""

    low: float
    high: float
    values: Sequence[float]
    label: Callable[[float], str]

    def place(self, values: Array | float) -> Array:
        """Map values to percent of the range. Those far outside it are clipped."""
        percent = (np.asarray(values) - self.low) / (self.high - self.low) * 100
        return np.asarray(percent.clip(-1e4, 1e4).round(2))

    @property
    def ticks(self) -> list[Tick]:
        """The round values, placed and labeled."""
        return [Tick(float(self.place(value)), self.label(value)) for value in self.values]


def step_axis(end: float) -> Axis:
    """Span from step 0 to `end`."""
    return _axis(0, end, wording.count)


def time_axis(end: float) -> Axis:
    """Span from the start to `end` seconds, in the largest unit that fits three times."""
    size, unit = next((each for each in _TIME_UNITS if end >= 3 * each[0]), (1, "s"))
    return _axis(0, end or 1, lambda seconds: f"{seconds / size:g} {unit}", size)


def value_axis(lines: Sequence[Line]) -> Axis:
    """Span the lines, except for a brief spike so far out that it would flatten the rest."""
    smooth = np.concatenate([_running_median(line.y) for line in lines])
    heights, reach = np.concatenate([line.y for line in lines]), 2 * np.ptp(smooth)
    if reach:
        heights = heights[(heights >= smooth.min() - reach) & (heights <= smooth.max() + reach)]
    low, high = heights.min(), heights.max()
    padding = (
        0.06 * (high - low) if not math.isclose(low, high, rel_tol=1e-4) else abs(high) / 10 or 1
    )
    return _axis(float(low - padding), float(high + padding), "{:,.6g}".format)


def _running_median(y: Array) -> Array:
    """Remove spikes, but no part of a steady rise or fall, however late it comes."""
    side = len(y) // 8
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(y, side, "edge"), 2 * side + 1)
    return np.asarray(np.median(windows, axis=1))


def _axis(low: float, high: float, label: Callable[[float], str], unit: float = 1) -> Axis:
    least = (high - low) / unit / _TICKS
    power = 10.0 ** math.floor(math.log10(least))
    gap = unit * next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    multiples = range(math.ceil(low / gap), math.floor(high / gap) + 1)
    return Axis(low, high, [multiple * gap for multiple in multiples], label)


@dataclass
class Chart:
    """Lines, bands and marks on a pair of axes. Places are in percent, to fit any screen."""

    title: str
    x: Axis
    y: Axis
    shapes: list[Shape] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)

    def add_line(self, line: Line, kind: str, color: int, title: str) -> None:
        """Draw a line. Its last point is doubled, so that a lone point shows as a dot."""
        self.shapes.append(Shape(kind, color, f"{self._path(*line)}h0", title))

    def add_band(self, band: Band, color: int, title: str) -> None:
        """Shade a band."""
        outline = np.r_[band.x, band.x[::-1]], np.r_[band.high, band.low[::-1]]
        self.shapes.append(Shape("band", color, f"{self._path(*outline)}Z", title))

    def add_mark(self, line: Line, x: float, color: int, title: str) -> None:
        """Mark the point of a line at `x`."""
        left, bottom = self.x.place(x), self.y.place(np.interp(x, *line))
        place = np.clip([left, 100 - bottom], 0, 100).round(2).tolist()
        self.marks.append(Mark(place[0], place[1], color, title))

    def _path(self, x: Array, y: Array) -> str:
        points = zip(self.x.place(x), 100 - self.y.place(y), strict=True)
        return "M" + " ".join(f"{left:g},{top:.2f}" for left, top in points)
