"""Reward curves in one call, with Matplotlib."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainers.errors import ModelError
from trainers.errors.packages import require_package
from trainers.report.curves import Curve, load_curves
from trainers.report.estimates import Line, across_seeds, smoothed
from trainers.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_curves(*runs: Run | str | Path, tag: str | None = None) -> "Figure":
    """Plot each behavior's reward, or the scalar `tag`. Seeds of one setup share a color."""
    require_package("matplotlib", "plot")
    from matplotlib import pyplot

    curves = [curve for curve in load_curves(*runs) if tag is None or tag in curve.scalars]
    if not curves:
        raise ModelError(f"These runs have no {tag or 'finished episode'} to plot.")
    behaviors = list(dict.fromkeys(curve.behavior for curve in curves))
    groups = list(dict.fromkeys(curve.group for curve in curves))
    size = 5.5 * len(behaviors), 3.5
    figure, row = pyplot.subplots(1, len(behaviors), figsize=size, squeeze=False, layout="tight")
    for axes, behavior in zip(row[0], behaviors, strict=True):
        for number, group in enumerate(groups):
            lines = [_line(c, tag) for c in curves if (c.behavior, c.group) == (behavior, group)]
            color, average = f"C{number}", across_seeds(lines) if lines else None
            for line in lines:
                style = {"alpha": 0.3, "linewidth": 0.8} if average else {"label": group}
                axes.plot(line.x, line.y, color=color, **style)
            if average:
                mean, band = average
                axes.plot(mean.x, mean.y, color=color, label=group)
                axes.fill_between(*band, color=color, alpha=0.15, linewidth=0)
        axes.set(title=behavior, xlabel="Steps", ylabel=tag or "Mean reward")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure


def _line(curve: Curve, tag: str | None) -> Line:
    return curve.scalar(tag) if tag else smoothed(curve.steps, curve.reward, curve.episodes)
