"""The commands that use a game or a run's models without training."""

import contextlib
import dataclasses
import json
import logging
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from trainers import api
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import is_config, resolve, typed_overrides
from trainers.cli.named_runs import named_run, results_folder
from trainers.cli.usage import COMMANDS
from trainers.console.stream import SafeStream, printable
from trainers.console.wording import columns, figure
from trainers.diagnosis.checks import NOTE
from trainers.envs.launch import is_unity
from trainers.errors import ModelError
from trainers.errors.advice import TARGET, suggestion
from trainers.explain.analysis import Explanation
from trainers.runs.names import file_name, is_readable, run_path
from trainers.runs.record.machine import find_build
from trainers.settings.overrides import section
from trainers.settings.paths import typed_path
from trainers.settings.run import CheckpointSettings, RunSettings
from trainers.specs import unstacked
from trainers.stop import StopRequest, stop_on_signals

logger = logging.getLogger(__name__)

SHOWN_INPUTS = 5  # of each behavior, by `explain`


def doctor(arguments: Arguments) -> None:
    """Check a game with the settings that training would use, and print the findings."""
    if arguments["--model"]:
        raise UsageError("doctor plays at random, so it takes no --model.")
    settings = resolve(arguments.changed({"--train": True})).settings
    with _interruptible() as stop:
        found = api.diagnose(settings, stop=stop, **arguments.keywords("--seconds"))
    faults = [each._asdict() for each in found if each.check != NOTE]
    if arguments["--json"]:
        for note in found[len(faults) :]:
            logger.info("%s: %s", note.behavior, note.message)
        _print(_json(faults))
    else:
        _print("".join(printable(f"{f.behavior} [{f.check}]: {f.message}") + "\n\n" for f in found))
        _print(f"Found {len(faults) or 'no'} problem{'s' * (len(faults) != 1)}.\n")


def evaluate(arguments: Arguments) -> None:
    """Score a run's models, or play them against an opponent, and print the result."""
    arguments.check_range("--episodes", 1)
    _take_run(arguments)
    settings = resolve(arguments, play=True).settings
    options = arguments.keywords("--episodes", "--checkpoint", "--video")
    with _interruptible() as stop:
        options |= {"lesson": settings.checkpoint_settings.lesson, "stop": stop}
        if arguments["--against"]:
            outcome = api.evaluate_against(settings, _find_opponent(arguments, settings), **options)
            _print(_json(_finite_fields(outcome)) if arguments["--json"] else match_text(outcome))
            return
        scores = api.evaluate(settings, **options)
        if any(map(settings.uses_self_play, scores)):
            logger.warning(
                "This run used self-play, so its rewards do not measure its skill.%s",
                suggestion("To play it against random, a model, run or step", "--against=OPPONENT"),
            )
        _print(as_json(scores) if arguments["--json"] else as_text(scores))


def explain(arguments: Arguments) -> None:
    """Write the page on what a run's models have learned, and print the inputs that matter most."""
    arguments.check_range("--episodes", 2)
    _take_run(arguments)
    settings = resolve(arguments, play=True).settings
    output, lesson = (
        arguments.get("--output", Path("explain.html")),
        settings.checkpoint_settings.lesson,
    )
    options = arguments.keywords("--episodes", "--seconds", "--checkpoint")
    with _interruptible() as stop:
        found = api.explain(settings, output=output, lesson=lesson, stop=stop, **options)
        if arguments["--json"]:
            logger.info("Wrote %s", output)
            _print(_json({name: dataclasses.asdict(own) for name, own in found.items()}))
        else:
            _print(f"{_inputs_table(found)}\n{printable(output)}\n")


def export(arguments: Arguments) -> None:
    """Write a checkpoint's models or levels of skill, and print the path of each file."""
    levels, word, run_id = arguments["--levels"], arguments["<run>"], arguments["--run-id"]
    if levels is None and (unused := arguments.keys() & {"--episodes", "--env", "--seed"}):
        raise UsageError(f"{min(unused)} does nothing without --levels.")
    if levels is not None and "--checkpoint" in arguments:
        raise UsageError("--levels chooses from every kept model, so it takes no --checkpoint.")
    arguments.check_range("--episodes", 1)
    if word and run_id:
        raise UsageError(f"Two runs are named: {word!r} and {run_id!r}.")
    if word:
        folder = named_run(word, results_folder(arguments))
    else:
        folder = results_folder(arguments) / file_name(run_id or CheckpointSettings().run_id)
    run = api.load_run(folder)
    options = arguments.keywords("--checkpoint", "--episodes", "--output", "--package")
    if levels is None:
        _print("".join(f"{printable(path)}\n" for path in api.export(run, **options).values()))
        return

    overrides = typed_overrides(arguments) + section(
        "checkpoint_settings", run_id=folder.name, results_dir=str(folder.parent), inference=True
    )
    settings = api.load_settings(overrides=overrides, quiet=True)
    rows = [("Model", "Step", "Strength", "Score", "")]
    for own in api.export_levels(run, levels, settings=settings, **options).values():
        for path, step, score, measure, strength in own:
            rows.append((str(path), f"{step:,}", f"{strength:.0f}", figure(score), measure))
    _print(columns(rows, right=(1, 2, 3)))


@contextlib.contextmanager
def _interruptible() -> Iterator[StopRequest]:
    """Let Ctrl-C end a block early, and then fail, so that no script takes its result as whole."""
    with stop_on_signals(stop := StopRequest()):
        yield stop
    if stop.reason:
        raise KeyboardInterrupt


def _take_run(arguments: Arguments) -> None:
    """If the target names a run and not a game, turn it into `--run-id` and `--results-dir`."""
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
    del arguments["<target>"]
    arguments.update({"--run-id": folder.name, "--results-dir": str(folder.parent)})


def _run_for_game(arguments: Arguments) -> Path | None:
    """Return the run that is meant if the target is a game, provided that it exists."""
    overrides = typed_overrides(arguments) + section("checkpoint_settings", inference=True)
    path = run_path(api.load_settings(arguments["--config"], overrides=overrides, quiet=True))
    return path if is_readable(path) else None


def _find_opponent(
    arguments: Arguments, settings: RunSettings
) -> Path | Mapping[str, Path] | Literal["random"]:
    """Read `--against`. A run's id wins over a step or a word of the same spelling."""
    text, results = arguments["--against"], run_path(settings).parent
    if Path(text).suffix.lower() in (".onnx", ".pt"):
        return typed_path(text)
    if is_readable(by_id := results / file_name(text)):
        return api.load_run(by_id).models()
    if text == "random":
        return "random"
    if text.isdecimal() or text == "best":
        return api.load_run(run_path(settings)).models("best" if text == "best" else int(text))
    return api.load_run(named_run(text, results)).models()


def match_text(outcome: api.WinRate) -> str:
    """Write how the matches went."""
    if not outcome.wins + outcome.draws + outcome.losses:
        return "No match was finished.\n"
    return (
        f"Won {outcome.wins}, drew {outcome.draws}, lost {outcome.losses}.\n"
        f"Win rate, with a draw as half: {outcome.rate:.1%} "
        f"(95% interval {outcome.low:.1%} to {outcome.high:.1%}).\n"
    )


def as_json(scores: Mapping[str, api.Score]) -> str:
    """Write scores as JSON."""
    return _json({behavior: _finite_fields(score) for behavior, score in scores.items()})


def as_text(scores: Mapping[str, api.Score]) -> str:
    """Write scores as a table, and the game's statistics as another."""
    rows = [("Behavior", "Episodes", "Mean", "Std", "95% interval")]
    for behavior, score in scores.items():
        figures = (f"{score.mean:.3f}", f"{score.std:.3f}", f"{score.low:.3f} to {score.high:.3f}")
        rows.append((behavior, str(score.episodes), *figures))
    text = columns(rows, right=range(1, 5))
    reported = {k: figure(v) for each in scores.values() for k, v in each.statistics.items()}
    if reported:
        text += "\n" + columns([("Statistic", "Value"), *reported.items()], right=[1])
    return text


def _finite_fields(figures: api.Score | api.WinRate) -> dict[str, object]:
    """Return a record's fields, with None for any that too few episodes leave unknown."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in figures._asdict().items()
    }


def _inputs_table(explanations: Mapping[str, Explanation]) -> str:
    rows = [("Behavior", "Sensor", "Input", "Effect", "Score without", "With")]
    for name, own in explanations.items():
        for each in own.inputs[:SHOWN_INPUTS]:
            without, usual = (figure(s.mean) if s else "-" for s in (each.score, own.score))
            rows.append(
                (name, unstacked(each.sensor), each.label, f"{each.effect:.0%}", without, usual)
            )
    return columns(rows, right=(3, 4, 5))


def _json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"


def _print(text: str) -> None:
    SafeStream(sys.stdout).write(text)
