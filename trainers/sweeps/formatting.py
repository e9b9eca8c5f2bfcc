"""Formatting a sweep's values and results for the console."""

import json
from collections.abc import Collection, Sequence
from statistics import fmean

from trainers.console.wording import figure
from trainers.report.estimates import estimate, welch_difference
from trainers.sweeps.record import RankedTrial, Result
from trainers.sweeps.space import SearchSpace, Values

UNCHANGED = "the config as it stands"
_ARGUMENTS = "env_args"


def short_keys(keys: Collection[str]) -> dict[str, str]:
    """Shorten each dotted key to the shortest ending that no other key has."""

    def shorten(key: str) -> str:
        parts, others = key.split("."), [f".{other}" for other in keys if other != key]
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((e for e in endings if not any(o.endswith(f".{e}") for o in others)), key)

    return {key: shorten(key) for key in keys}


def format_value(value: object) -> str:
    """Format a value as a config would."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_values(values: Values) -> str:
    """Format a trial's values on one line."""
    values = values | {key: "(not shown)" for key in values if _ARGUMENTS in f"{key} {values[key]}"}
    pairs = (f"{short}={format_value(values[key])}" for key, short in short_keys(values).items())
    return ", ".join(pairs) or UNCHANGED


def format_results(results: Sequence[Result], search_space: SearchSpace) -> str:
    """Format the results of some seeds for a line of progress."""
    mean = figure(fmean(result.figure for result in results))
    seeds = f" (seeds: {', '.join(figure(r.figure) for r in results)})" * (len(results) > 1)
    return f"{_lessons(results)}{_metric(search_space, results)} {mean}{seeds}"


def table_rows(table: Sequence[RankedTrial], search_space: SearchSpace) -> list[list[str]]:
    """Lay out the ranking, with its headings as the first row."""
    metric = _metric(search_space, [result for row in table for result in row.trial.latest])
    keys = short_keys(search_space.space)
    rows = [["Rank", "Trial", "Status", f"Fresh {metric}", f"Search {metric}", *keys.values()]]
    for rank, row in enumerate(table, 1):
        trial, values = row.trial, _shown(row.trial.values, search_space)
        status = f"stopped at {trial.percent}%" if trial.status == "stopped" else trial.status
        if any(final.status == "failed" for final in row.finals):
            status = "failed on a fresh seed"
        cells = [format_value(values[key]) if values else "unchanged" for key in keys]
        rows.append([str(rank), trial.name, status, _cell(row.fresh), _cell(trial.latest), *cells])
    return rows


def format_best(table: Sequence[RankedTrial]) -> str:
    """Name the best trial, and say whether its lead on fresh seeds could be chance."""
    best, *others = (row for row in table if row.confirmed)
    text = f"The best is {best.trial.name}: {format_values(best.trial.values)}."
    if not others:
        return text
    pair, second = (best.fresh, others[0].fresh), others[0].trial.name
    ours, theirs = (sum(result.lessons for result in each) for each in pair)
    if ours != theirs:
        return f"{text} On fresh seeds it passed more lessons than {second}."
    gap = welch_difference(*([result.reward for result in each] for each in pair))
    doubt = ", which could be chance" * (gap.margin is None or gap.mean <= gap.margin)
    return f"{text} On fresh seeds it leads {second} by {' ± '.join(gap.formatted())}{doubt}."


def _shown(values: Values, search_space: SearchSpace) -> Values:
    """Name a choice of the game's arguments, which may be secret, by its place in the space."""
    return values | {
        key: f"choice {choices.index(values[key]) + 1}"
        for key, choices in search_space.space.items()
        if _ARGUMENTS in f"{key} {choices}" and isinstance(choices, list) and key in values
    }


def _metric(search_space: SearchSpace, results: Sequence[Result]) -> str:
    if results and (aim := results[0].success):
        return aim.statistic
    return "win rate" if search_space.rival else "reward"


def _lessons(results: Sequence[Result]) -> str:
    passed = fmean(result.lessons for result in results)
    return f"{passed:.3g} lesson{'s' * (passed != 1)}, " if passed else ""


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return "-"
    return _lessons(results) + " ± ".join(estimate([each.figure for each in results]).formatted())
