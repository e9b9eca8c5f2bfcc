"""The page of `explain`: for each behavior its inputs, its actions and three episodes."""

import base64
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.console.wording import figure
from trainers.evaluation.video import as_image
from trainers.explain.analysis import IGNORED, Analysis, InputGroup
from trainers.explain.recording import RecordedEpisode
from trainers.report.estimates import Line
from trainers.report.html import Chart, render, step_axis, value_axis
from trainers.specs import Array, unstacked

SHOWN_INPUTS, SHOWN_IMAGES, SHOWN_VALUES = 6, 2, 4  # columns of each kind; numbers in a cell
FRAME_SIDE = 96  # pixels


class Step(NamedTuple):
    """A row of an episode's table. The last observation has no action or reward."""

    number: int
    frames: list[str]  # PNG files, in base 64
    inputs: list[str]
    continuous: Sequence[tuple[float, float, float]] = ()  # as taken, its mean and its deviation
    discrete: Sequence[tuple[int, list[float]]] = ()  # the choice, and each one's probability
    reward: float | None = None


class ShownEpisode(NamedTuple):
    """An episode as the page shows it."""

    title: str
    episode: RecordedEpisode
    chart: Chart
    columns: list[InputGroup]
    steps: list[Step]


def render_explanation(run: str, analyses: Mapping[str, Analysis]) -> str:
    """Return the page."""
    episodes = {name: list(_shown_episodes(each)) for name, each in analyses.items()}
    return render(
        "explain.html",
        run=run,
        analyses=analyses,
        episodes=episodes,
        least=IGNORED,
        unstacked=unstacked,
        in_ranges=in_ranges,
    )


def in_ranges(labels: Iterable[str]) -> str:
    """List one sensor's labels briefly, such as `input 0 to 3, 7`."""
    words, numbers, noun = [], list[int](), ""
    for label in labels:
        if found := [*map(int, re.findall(r"\d+", label))]:
            numbers += range(found[0], found[-1] + 1)
            noun = label.split()[0]
        else:
            words.append(label)
    runs = np.split(np.sort(numbers), np.flatnonzero(np.diff(np.sort(numbers)) > 1) + 1)
    spans = (f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return ", ".join([*words, f"{noun} {', '.join(spans)}"] if numbers else words)


def _shown_episodes(analysis: Analysis) -> Iterator[ShownEpisode]:
    recorded, sensors = analysis.recording.episodes.values(), analysis.recording.spec.observations
    ended = [each for each in recorded if each.total is not None]
    ranked = sorted(ended or recorded, key=lambda each: sum(each.rewards))
    titles = {len(ranked) - 1: "Best"}
    if len(ranked) > 2:
        titles[len(ranked) // 2] = "Typical"
    if len(ranked) > 1:
        titles[0] = "Worst"
    images = [each for each in analysis.groups if sensors[each.sensor].kind == "image"]
    others = [each for each in analysis.groups if sensors[each.sensor].kind != "image"]
    used = sum(each.use == "used" for each in analysis.explanation.inputs)
    images, others = images[:SHOWN_IMAGES], others[: np.clip(used, 3, SHOWN_INPUTS)]
    for index, title in titles.items():
        episode = ranked[index]
        totals = np.cumsum([0, *episode.rewards])
        at = np.unique(np.linspace(0, len(totals) - 1, 400).astype(int))
        line = Line(at, totals[at])
        chart = Chart("Reward so far, against steps", step_axis(max(at[-1], 6)), value_axis([line]))
        chart.add_line(line, "mean", 0, title)
        steps = list(_steps(analysis, episode, images, others))
        yield ShownEpisode(title, episode, chart, images + others, steps)


def _steps(
    analysis: Analysis,
    episode: RecordedEpisode,
    images: Sequence[InputGroup],
    others: Sequence[InputGroup],
) -> Iterator[Step]:
    branches = list(itertools.pairwise(np.cumsum((0, *analysis.recording.spec.actions.branches))))
    for start, piece in episode.pieces:
        decided = [values[:-1] for values in piece.observations]
        mode, deviated, shares, _ = analysis.teacher.labels(decided, piece.masks, piece.memory)
        for t in range(piece.steps + (piece.ending != "horizon")):
            seen = [values[t] for values in piece.observations]
            frames = [_png(seen[each.sensor][..., each.indices[-1]]) for each in images]
            step = Step(start + t, frames, [_text(each, seen[each.sensor]) for each in others])
            if t < piece.steps:
                continuous = zip(piece.continuous[t], mode[t], abs(deviated - mode)[t], strict=True)
                discrete = zip(
                    piece.discrete[t], (shares[t, a:b].tolist() for a, b in branches), strict=True
                )
                step = step._replace(
                    continuous=list(continuous),
                    discrete=list(discrete),
                    reward=episode.rewards[step.number],
                )
            yield step


def _text(group: InputGroup, reading: Array) -> str:
    """Describe a group's newest values. Rays are described by their nearest hit."""
    values = reading[..., group.indices[-1]]
    if group.distances is not None:
        values = np.sort(reading[group.distances][values == 1])[:1]
    elif group.label == "distances":
        values = np.sort(values[1::2][values[::2] == 0])[:1]
    elif reading.ndim == 2:
        values = values[reading.any(1)]
        if group.label == "all entities":
            return f"{len(values)} present"
    shown = ", ".join(map(figure, values.flat[:SHOWN_VALUES]))
    return shown + ", …" * (values.size > SHOWN_VALUES) or "none"


def _png(pixels: Array) -> str:
    image, content = as_image(pixels), io.BytesIO()
    image.thumbnail((FRAME_SIDE, FRAME_SIDE))
    image.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()
