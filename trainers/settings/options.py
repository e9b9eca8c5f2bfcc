"""The options that commands share, each with its help and the setting that it stands for."""

import re
from typing import NamedTuple


class Option(NamedTuple):
    """One option. It has no default of its own, which would override the config file."""

    usage: str  # such as `--seed=<n>`
    help: str
    # The dotted path of the setting that takes its value. After a final dot comes its own name.
    sets: str = ""

    @property
    def name(self) -> str:
        """The option without its placeholder."""
        return self.usage.partition("=")[0]

    @property
    def key(self) -> str:
        """The whole path of its setting, if it has one."""
        return self.sets + self.name[2:].replace("-", "_") * self.sets.endswith(".")

    @property
    def number(self) -> type | None:
        """`int` or `float`, if its placeholder stands for such a number."""
        return _NUMBERS.get(self.usage.partition("=")[2])


_NUMBERS: dict[str, type] = dict.fromkeys(["<n>", "<steps>", "<port>", "<pixels>"], int)
_NUMBERS |= dict.fromkeys(["<x>", "<s>", "<seconds>"], float)
_RUN, _ENV, _ENGINE = "checkpoint_settings.", "env_settings.", "engine_settings."
_EACH = "behaviors.*."

SETTINGS = (
    Option("--config=<file>", "The trainer config, from any version of ML-Agents."),
    Option("--curriculum=<path>", "A curriculum file, or a folder of <Behavior>.json files."),
    Option("--sampler=<file>", "A file of parameter samplers."),
    Option(
        "--lesson=<n>", "The lesson to start in, counted from 0: lesson 2/3 is --lesson=1.", _RUN
    ),
    Option("--set=<key=value>", 'Change any setting, such as "behaviors.*.max_steps=1e6".'),
    Option("--auto", "Replace the config's hyperparameters with automatic ones."),
    Option("--model=<behavior=file>", "Have that behavior play from an .onnx file and not learn."),
    Option(
        "--deterministic",
        "Always take the most likely action.",
        _EACH + "network_settings.deterministic",
    ),
    Option("--run-id=<id>", "The run's name (a scene's own name, or else ppo).", _RUN),
    Option("--results-dir=<folder>", "Where runs are kept (results).", _RUN),
    Option("--worker-id=<n>", "Added to the base port."),
    Option("--slow", "Normal speed, in a window large enough to watch."),
)
TRAINING = (
    Option("--train", "Train. Needed only if the first word is a game."),
    Option("--resume", "Continue the run; with no config named, on its own settings.", _RUN),
    Option("--load", "The early name of --resume. Alone after a game, it plays.", _RUN + "resume"),
    Option("--force", "Move an existing run of this name aside.", _RUN),
    Option(
        "--initialize-from=<id>",
        "Start from another run, mlagents-learn's too, or an .onnx file.",
        _RUN,
    ),
    Option("--inference", "Play the run's saved models and change nothing.", _RUN),
    Option("--comment=<text>", "A note for the run's record.", _RUN),
    Option("--require-clean", "Refuse to start from a project with uncommitted changes.", _RUN),
    Option("--seeds=<n>", "Train this many seeds in turn, and end with a report on them."),
    Option("--columns=<tags>", "Statistics or logged figures to show, separated by commas."),
    Option(
        "--save-freq=<steps>",
        "Every behavior's checkpoint_interval.",
        _EACH + "checkpoint_interval",
    ),
    Option("--keep-checkpoints=<n>", "Every behavior's keep_checkpoints.", _EACH),
    Option(
        "--workers=<n>", "Collect on Ray, each worker with --num-envs copies (0: no Ray).", _ENV
    ),
    Option(
        "--ray-address=<host:port>",
        "The Ray cluster to use, in place of a Ray on this machine.",
        _ENV,
    ),
    Option(
        "--torch-device=<device>",
        "Where updates run, such as cpu or cuda:0.",
        "torch_settings.device",
    ),
    Option("--torch", "Ignored, with a warning."),
    Option("--tensorflow", "Ignored, with a warning."),
)
GAME = (
    Option("--env=<game>", "The game, if it is not the first word. Without one, the Editor."),
    Option("--env-args", "Pass the rest of the line to the build.", _ENV),
    Option("--seed=<n>", "The seed of the trainer and the game (-1: pick one).", _ENV),
    Option("--num-envs=<n>", "Copies of the game (1).", _ENV),
    Option("--num-areas=<n>", "Training areas in each copy (1).", _ENV),
    Option("--base-port=<port>", "The first port to try (5005).", _ENV),
    Option("--timeout-wait=<seconds>", "How long a player may stay silent (60).", _ENV),
    Option("--max-lifetime-restarts=<n>", "Restarts per player (10; -1: no limit).", _ENV),
    Option("--restarts-rate-limit-n=<n>", "Restarts per period (1; -1: no limit).", _ENV),
    Option("--restarts-rate-limit-period-s=<s>", "That period, in seconds (60).", _ENV),
)
ENGINE = (
    Option("--time-scale=<x>", "Game seconds per real second (20).", _ENGINE),
    Option("--width=<pixels>", "The window's width (84).", _ENGINE),
    Option("--height=<pixels>", "The window's height (84).", _ENGINE),
    Option("--quality-level=<n>", "Unity's quality level (5).", _ENGINE),
    Option("--target-frame-rate=<n>", "Application.targetFrameRate (-1).", _ENGINE),
    Option("--capture-frame-rate=<n>", "Time.captureFramerate (60).", _ENGINE),
    Option("--no-graphics", "No window and no camera observations.", _ENGINE),
    Option("--no-graphics-monitor", "The same, except for the first copy.", _ENGINE),
)
DEBUG = Option("--debug", "Log in detail, and show tracebacks.", "debug")
OPTIONS = {each.name: each for each in (*SETTINGS, *TRAINING, *GAME, *ENGINE, DEBUG)}

# What the Python API calls the options that set no single key.
_IN_PYTHON = {
    "--env": "env_settings.env_path",
    "--model": "checkpoint_settings.models",
    "--set": "overrides",
    **{f"--{name}": name for name in ("config", "curriculum", "sampler", "checkpoint", "package")},
}


def in_python_terms(message: str) -> str:
    """Replace each option in a message by its setting, or by its argument in the Python API."""
    names = {name: each.key for name, each in OPTIONS.items() if each.key} | _IN_PYTHON
    return re.sub(r"(?<![\w'\"-])--[a-z-]+", lambda found: names.get(found[0], found[0]), message)
