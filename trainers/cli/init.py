"""`init`: look at a game and write a config to start from."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from trainers.cli import flags
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.resolve import game_and_config
from trainers.errors import GameError, OutputError
from trainers.errors.advice import command_line
from trainers.runs.names import file_name
from trainers.settings.load import load_settings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

USAGE = f"""\
Connect to a game, look at its behaviors, and write a commented config to start from.

Usage:
  brainyard init [<target>] [options]

The target is a game. Without one, press Play in the Editor.

Options:
  --output=<file>             Where to write the config (config/<game>.yaml).
  --force                     Replace that file if it exists.

{flags.GAME_OPTIONS}

{flags.GENERAL_OPTIONS}
"""

_OPENING = """\
# A starting point, chosen from each behavior's observations and actions. It is not tuned.
# `brainyard check` on this file prints every other setting with its default.

default_settings:  # for a behavior that appears later in the game
  trainer_type: ppo

behaviors:
"""


def run(arguments: Arguments) -> None:
    """Write the config, and say how to train with it."""
    game, config = game_and_config(arguments)
    if config:
        raise UsageError(f"init takes a game. To write {str(config)!r}, name it with --output.")
    output = arguments.path("--output") or Path("config", f"{_short_name(game)}.yaml")
    if output.exists() and not arguments["--force"]:
        raise OutputError(f"{output} exists. Choose another with --output.").suggest(
            "To replace it", "--force"
        )
    settings = load_settings(overrides=flags.typed_overrides(arguments, game))

    from trainers import api

    behaviors = api.inspect_game(settings)
    if not behaviors:
        raise GameError("The game showed no behavior, so there is nothing to configure.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("w" if arguments["--force"] else "x", encoding="utf-8") as file:
            file.write(starting_config(behaviors))
    except OSError as error:
        raise OutputError(f"Cannot write {output}: {error.strerror}") from error

    options = [f"--config={output}", f"--run-id={output.stem}"]
    options += [f"--env={game}"] if game else []
    words = arguments.command._replace(name=("train",), targets=()).words(
        *options, without=["--output", "--force"]
    )
    logger.info("Wrote %s for %s. To train:", output, ", ".join(behaviors))
    logger.info("  %s", command_line(words))


def starting_config(behaviors: Mapping[str, BehaviorSpec]) -> str:
    """Write a config whose sizes follow each behavior's observations and actions."""
    return _OPENING + "\n".join(_section(name, spec) for name, spec in behaviors.items())


def _short_name(game: str | None) -> str:
    if game is None:
        return "editor"
    last = re.split(r"[:/\\]", game.rstrip("/\\"))[-1]
    return file_name(re.sub(r"\.(exe|app|x86|x86_64)$", "", last))


def _section(name: str, spec: BehaviorSpec) -> str:
    inputs = sum(math.prod(each.shape) for each in spec.observations if each.kind == "vector")
    sides = [min(each.shape[:2]) for each in spec.observations if each.kind == "image"]
    large = inputs > 64 or spec.actions.continuous > 8
    batch = (2048 if large else 256) if spec.actions.continuous else 128
    normalize = str(inputs > 0 and spec.actions.continuous > 0).lower()
    lines = [
        ("  trainer_type: ppo", ""),
        (f"  max_steps: {5_000_000 if large or sides else 500_000}", "decisions, of all agents"),
        ("  time_horizon: 128", "decisions in a row before the value estimate stands in"),
        ("  summary_freq: 10000", "steps between points in TensorBoard"),
        ("  hyperparameters:", ""),
        (f"    batch_size: {batch}", "decisions per gradient step"),
        (f"    buffer_size: {batch * 10}", "decisions per update; raise it if reward is erratic"),
        ("    learning_rate: 3.0e-4", "lower it if reward collapses"),
        ("    beta: 5.0e-3", "raise it if entropy falls before reward rises"),
        ("  network_settings:", ""),
        (f"    normalize: {normalize}", "true if vector observations leave -1 to 1"),
        (f"    hidden_units: {256 if large else 128}", ""),
        ("    num_layers: 2", ""),
    ]
    if sides:
        encoder = "simple" if min(sides) >= 20 else "fully_connected"
        lines.append((f"    vis_encode_type: {encoder}", "simple needs 20 pixels a side"))
    lines += [
        ("    # If agents must remember what they no longer see:", ""),
        ("    # memory: {sequence_length: 32, memory_size: 128}", ""),
        ("  reward_signals:", ""),
        ("    extrinsic:", ""),
        ("      gamma: 0.99", "looks about 1 / (1 - gamma) decisions ahead"),
    ]
    key = yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()
    body = "".join(f"  {text:<30}  # {note}\n" if note else f"  {text}\n" for text, note in lines)
    return f"  # {spec}\n  {key}:\n{body}"
