"""`init`: look at a game and write a config to start from."""

import logging
import math
from collections.abc import Sequence

import yaml

from trainers.api.launch import game_config
from trainers.api.playing import find_behaviors
from trainers.cli.arguments import Arguments, UsageError
from trainers.cli.launch import game_and_config, typed_overrides
from trainers.errors import GameError, OutputError
from trainers.errors.advice import command_line
from trainers.rollout.results import NewBehavior
from trainers.runs.storage import writing_output
from trainers.settings.load import load_config

logger = logging.getLogger(__name__)

_OPENING = """\
# `auto` chooses the hyperparameters and the network, and adapts them as it learns.
# It keeps any value that you give, such as `hyperparameters: {auto: true, batch_size: 256}`.

default_settings:  # also for a behavior that appears later in the game
  trainer_type: ppo  # auto would choose between ppo, poca and sac
  hyperparameters: auto
  max_steps: auto  # it trains until it stops improving
  summary_freq: 10000  # steps between points in TensorBoard

behaviors:
"""
_SECTION = """\
  # {spec}
  {key}:
    max_steps: auto  # or a number of decisions, of all its agents
    # If the game reports its real aim with StatsRecorder:
    # success: Agent/Won
    # If agents must remember what they no longer see:
    # network_settings: {{memory: {{sequence_length: 32, memory_size: 128}}}}
"""
_GROUPS = "    trainer_type: poca  # its agents are in groups\n"
_TEAMS = "    self_play: {{}}  # the game has {teams} teams; delete this if they do not compete\n"


def init(arguments: Arguments) -> None:
    """Write the config, and say how to train with it."""
    game, config = game_and_config(arguments)
    if config:
        raise UsageError(f"init takes a game. To write {str(config)!r}, name it with --output.")
    output = arguments["--output"] or game_config(game)
    if output.exists() and not arguments["--force"]:
        raise OutputError(f"{output} exists. Choose another with --output.").suggest(
            "To replace it", "--force"
        )
    settings = load_config(overrides=typed_overrides(arguments))
    behaviors = find_behaviors(settings)
    if not behaviors:
        raise GameError("The game showed no behavior, so there is nothing to configure.")
    mode = "w" if arguments["--force"] else "x"
    with writing_output(output), output.open(mode, encoding="utf-8") as file:
        file.write(starting_config(behaviors))

    options = [f"--config={output}", f"--run-id={output.stem}"]
    options += [f"--env={game}"] if game else []
    words = arguments.command._replace(name=("train",), targets=()).words(
        *options, without=["--output", "--force"]
    )
    logger.info("Wrote %s for %s. To train:", output, ", ".join(b.behavior for b in behaviors))
    logger.info("  %s", command_line(words))


def starting_config(behaviors: Sequence[NewBehavior]) -> str:
    """Write a config with a commented section for each behavior."""
    teams = len({team for each in behaviors for team in each.teams})
    return _OPENING + "\n".join(_section(each, teams) for each in behaviors)


def _section(new: NewBehavior, teams: int) -> str:
    name, spec = new.behavior, new.spec
    key = yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()
    section = _SECTION.format(spec=spec, key=key)
    return section + _GROUPS * new.grouped + _TEAMS.format(teams=teams) * (teams > 1)
