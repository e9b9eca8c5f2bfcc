"""The report: one HTML page that has no script and loads nothing."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from trainers.console import wording
from trainers.console.stream import printable
from trainers.errors import ModelError
from trainers.report.comparison import (
    ENV_ARGS,
    SEED,
    Group,
    History,
    compare_runs,
    format_history,
    group_runs,
)
from trainers.report.curves import group_curves
from trainers.report.listing import overview
from trainers.report.section import BehaviorSection, GroupCurves
from trainers.runs.record.run_json import SHORT_HASH, BehaviorRecord
from trainers.runs.run import load_run

_COLORS = 8  # in `page.css`


def render_report(folders: Sequence[Path]) -> tuple[str, list[str]]:
    """Return the page for these runs, and the reason for each one that it leaves out."""
    overviews = {folder: overview(folder) for folder in folders}
    problems = [each.problem for each in overviews.values() if each.problem]
    groups = group_runs(load_run(folder) for folder, each in overviews.items() if not each.problem)
    if not groups:
        raise ModelError(f"No run can be reported on: {'; '.join(problems)}")

    colors = {group.name: index % _COLORS for index, group in enumerate(groups)}
    entries: dict[str, list[GroupCurves]] = {}
    for group in groups:
        curves = group_curves(group)
        for behavior in sorted({curve.behavior for curve in curves}):
            own = [curve for curve in curves if curve.behavior == behavior]
            entries.setdefault(behavior, []).append(
                GroupCurves(group.name, colors[group.name], own)
            )
    differences = compare_runs([next(iter(group.runs.values())) for group in groups])
    differences.pop(SEED, None)
    if ENV_ARGS in differences:
        differences[ENV_ARGS] = _numbered(differences[ENV_ARGS])
    for each in overviews.values():  # a sweep lists a trial's values in its runs' comments
        each.comment = each.comment and re.sub(r"(?<=env_args=)\[.*\]", "(not shown)", each.comment)
    runs = {
        group.name: {name: overviews[run.path] for name, run in group.runs.items()}
        for group in groups
    }
    page = _template().render(
        runs=runs,
        colors=colors,
        sections=[BehaviorSection(behavior, own) for behavior, own in entries.items()],
        differences=differences,
        repeats=[
            name for name, own in runs.items() if len({x.seed for x in own.values()}) < len(own)
        ],
        problems=problems,
        diagnoses=_diagnoses(groups),
        short_hash=SHORT_HASH,
    )
    return page, problems


def _diagnoses(groups: Sequence[Group]) -> list[tuple[str, str, BehaviorRecord]]:
    """List each run's behaviors that have a verdict or a finding, as of their latest launch."""
    latest = {
        (name, behavior): own
        for group in groups
        for name, run in group.runs.items()
        for launch in run.record.launches
        for behavior, own in launch.brains.items()
        if own.verdict or own.findings
    }
    return [(*key, own) for key, own in latest.items()]


def _numbered(row: Sequence[History]) -> list[History]:
    """Tell lists of game arguments apart by number. Any may be private, and pages are shared."""
    seen = list(dict.fromkeys(repr(words) for cell in row for words in cell if words))
    return [
        tuple(f"set {seen.index(repr(words)) + 1} (not shown)" if words else None for words in cell)
        for cell in row
    ]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainers.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=wording.figure,
        short=wording.count,
        duration=wording.duration,
        history=format_history,
    )
    return environment.get_template("page.html")
