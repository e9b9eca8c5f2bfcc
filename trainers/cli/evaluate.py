"""`evaluate`: score a run's saved models."""

import json
import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.resolve import resolve

if TYPE_CHECKING:
    from trainers.api import Score

EPISODES = 100

USAGE = f"""\
Play a run's saved models at full speed, and report each behavior's mean reward with a 95% interval.
The run is not changed.

Usage:
  brainyard evaluate [<target>] [options] {flags.REPEATED}

The target is a game. Without one, the game that the run was trained on is played.

Scoring:
  --episodes=<n>              Episodes per behavior ({EPISODES}).
  --checkpoint=<step>         A kept checkpoint's step, or best (the latest).
  --json                      Print JSON.

{flags.SETTINGS_OPTIONS}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""

_FIELDS = ("episodes", "mean", "std", "low", "high")


def run(arguments: Arguments) -> None:
    """Evaluate, and print the scores."""
    checkpoint, episodes = flags.chosen_checkpoint(arguments), arguments.number("--episodes", int)
    if episodes is not None and episodes < 1:
        raise UsageError(f"--episodes needs at least 1, not {episodes}.")
    settings, _ = resolve(arguments, play=True)

    from trainers import api
    from trainers.runs.console.stream import SafeStream
    from trainers.runs.stop import StopRequest, stop_on_signals

    stop = StopRequest()
    with stop_on_signals(stop):
        scores = api.evaluate(
            settings,
            episodes=episodes or EPISODES,
            checkpoint=checkpoint,
            lesson=settings.checkpoint_settings.lesson,
            stop=stop,
        )
    SafeStream(sys.stdout).write(as_json(scores) if arguments["--json"] else as_text(scores))
    if stop.reason:
        raise KeyboardInterrupt  # a script must not take partial scores for whole ones


def as_json(scores: Mapping[str, "Score"]) -> str:
    """Write scores as JSON, with null for a figure that too few episodes leave unknown."""
    figures = {
        behavior: {
            field: value if math.isfinite(value := getattr(score, field)) else None
            for field in _FIELDS
        }
        for behavior, score in scores.items()
    }
    return json.dumps(figures, indent=2) + "\n"


def as_text(scores: Mapping[str, "Score"]) -> str:
    """Write scores as a table."""
    from trainers.runs.console.stream import printable

    rows = [("Behavior", "Episodes", "Mean", "Std", "95% interval")]
    for behavior, score in scores.items():
        figures = (f"{score.mean:.3f}", f"{score.std:.3f}", f"{score.low:.3f} to {score.high:.3f}")
        rows.append((printable(behavior), str(score.episodes), *figures))
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]) + "\n"
        for name, *cells in rows
    )
