"""`evaluate`: score a run's saved models."""

import json
import logging
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import is_config, resolve
from trainers.cli.main import COMMANDS
from trainers.cli.named_runs import named_run, results_folder
from trainers.errors import ModelError
from trainers.errors.advice import TARGET, suggestion
from trainers.runs.names import file_name, is_readable, run_path
from trainers.settings.overrides import section
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings

if TYPE_CHECKING:
    from trainers.api import Score, WinRate

logger = logging.getLogger(__name__)

EPISODES = 100

USAGE = f"""\
Play a run's saved models at full speed, and report each behavior's mean reward with a 95% interval.
Group rewards count too, and the game's statistics follow. The run is not changed.

Usage:
  brainyard evaluate [<target>] [options] {flags.REPEATED}

The target is a run id or a run's folder, and the game that it was trained on is played. For
another game, use --env, or give the game as the target and the run as --run-id.

Scoring:
  --episodes=<n>              Episodes per behavior, or matches ({EPISODES}).
  --checkpoint=<step>         A kept checkpoint's step, or best (the latest).
  --against=<opponent>        Play matches against an .onnx file, another run, a kept step of this
                              run, or random, and report the win rate.
  --video=<file>              Write the first 600 decisions as a GIF.
  --json                      Print JSON.

{flags.SETTINGS_OPTIONS}

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""


def run(arguments: Arguments) -> None:
    """Evaluate, and print the scores."""
    checkpoint, episodes = flags.chosen_checkpoint(arguments), arguments.number("--episodes", int)
    if episodes is not None and episodes < 1:
        raise UsageError(f"--episodes needs at least 1, not {episodes}.")
    take_run(arguments)
    settings = resolve(arguments, play=True).settings

    from trainers import api
    from trainers.console.stream import SafeStream
    from trainers.stop import StopRequest, stop_on_signals

    stop = StopRequest()
    options: dict[str, Any] = {
        "episodes": episodes or EPISODES,
        "checkpoint": checkpoint,
        "lesson": settings.checkpoint_settings.lesson,
        "stop": stop,
        "video": arguments.path("--video"),
    }
    with stop_on_signals(stop):
        if arguments["--against"]:
            outcome = api.evaluate_against(settings, _find_opponent(arguments, settings), **options)
            text = _json(_finite_fields(outcome)) if arguments["--json"] else match_text(outcome)
        else:
            scores = api.evaluate(settings, **options)
            text = as_json(scores) if arguments["--json"] else as_text(scores)
            own = (settings.section_for(name) for name in scores)
            if any(each and each.self_play for each in own):
                logger.warning(
                    "This run used self-play, so its rewards do not measure its skill.%s",
                    suggestion(
                        "To play it against random, a model, run or step", "--against=OPPONENT"
                    ),
                )
    SafeStream(sys.stdout).write(text)
    if stop.reason:
        raise KeyboardInterrupt  # a script must not take partial scores for whole ones


def take_run(arguments: Arguments) -> None:
    """If the target names a run and not a game, turn it into `--run-id` and `--results-dir`."""
    from trainers.envs.launch import is_unity
    from trainers.runs.record.machine import find_build

    word = arguments["<target>"]
    if word is None or word in COMMANDS or is_config(word):
        return
    is_game = not is_unity(word) or find_build(word) is not None
    if is_game and (arguments["--run-id"] or not is_readable(results_folder(arguments) / word)):
        return
    try:
        folder = named_run(word, results_folder(arguments))
    except ModelError as error:
        if arguments["--run-id"] or Path(word).is_file():
            return
        raise ModelError(f"{error}\nNor is {word!r} a scene or a Unity build.") from None
    if arguments["--run-id"]:
        raise UsageError(f"Two runs are named: {word!r} and {arguments['--run-id']!r}.")
    if is_game and not arguments["--env"] and (other := _run_for_game(arguments)):
        if other.resolve() != folder.resolve():
            logger.warning(
                "%r is both a game and a run. It is taken as the game, for the run %s.%s",
                word,
                other,
                suggestion(f"To play {folder}", f"--run-id={word}", without=[TARGET]),
            )
        return
    named = {"<target>": None, "--run-id": folder.name, "--results-dir": str(folder.parent)}
    arguments.update(named)


def _run_for_game(arguments: Arguments) -> Path | None:
    """Return the run that is meant if the target is a game, provided that it exists."""
    from trainers import api

    overrides = flags.typed_overrides(arguments, arguments["<target>"])
    overrides += section("checkpoint_settings", inference=True)
    path = run_path(api.load_settings(arguments.path("--config"), overrides=overrides, quiet=True))
    return path if is_readable(path) else None


def _find_opponent(
    arguments: Arguments, settings: RunSettings
) -> Path | Mapping[str, Path] | Literal["random"]:
    """Read `--against`. A run's id wins over a step or a word of the same spelling."""
    from trainers.runs.run import load_run

    text, results = arguments["--against"], run_path(settings).parent
    if Path(text).suffix.lower() in (".onnx", ".pt"):
        return typed_path(text)
    if is_readable(by_id := results / file_name(text)):
        return load_run(by_id).models()
    if text == "random":
        return "random"
    if text.isdecimal() or text == "best":
        return load_run(run_path(settings)).models("best" if text == "best" else int(text))
    return load_run(named_run(text, results)).models()


def match_text(outcome: "WinRate") -> str:
    """Write how the matches went."""
    if not outcome.wins + outcome.draws + outcome.losses:
        return "No match was finished.\n"
    return (
        f"Won {outcome.wins}, drew {outcome.draws}, lost {outcome.losses}.\n"
        f"Win rate, with a draw as half: {outcome.rate:.1%} "
        f"(95% interval {outcome.low:.1%} to {outcome.high:.1%}).\n"
    )


def as_json(scores: Mapping[str, "Score"]) -> str:
    """Write scores as JSON."""
    return _json({behavior: _finite_fields(score) for behavior, score in scores.items()})


def as_text(scores: Mapping[str, "Score"]) -> str:
    """Write scores as a table, and the game's statistics as another."""
    from trainers.console.wording import columns, figure

    rows = [("Behavior", "Episodes", "Mean", "Std", "95% interval")]
    for behavior, score in scores.items():
        figures = (f"{score.mean:.3f}", f"{score.std:.3f}", f"{score.low:.3f} to {score.high:.3f}")
        rows.append((behavior, str(score.episodes), *figures))
    text = columns(rows, right=range(1, 5))
    reported = {k: figure(v) for each in scores.values() for k, v in each.statistics.items()}
    if reported:
        text += "\n" + columns([("Statistic", "Value"), *reported.items()], right=[1])
    return text


def _finite_fields(figures: "Score | WinRate") -> dict[str, object]:
    """Return a record's fields, with None for any that too few episodes leave unknown."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in figures._asdict().items()
    }


def _json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"
