"""The Python API, which the command line uses too. Only `train` imports TensorFlow."""

import trainers.envs.unity.messages  # noqa: F401 (lets users import mlagents_envs)
from trainers.api.models import export, load_policy
from trainers.api.playing import evaluate, evaluate_against, inspect_game, play
from trainers.api.training import train
from trainers.control import Control
from trainers.report.curves import load_curves
from trainers.rivals.match import WinRate
from trainers.runs.run import Run, load_run
from trainers.runs.stop import StopRequest
from trainers.scoring import Score
from trainers.settings.load import load_settings
from trainers.settings.overrides import parse_override

__all__ = [
    "Control",
    "Run",
    "Score",
    "StopRequest",
    "WinRate",
    "evaluate",
    "evaluate_against",
    "export",
    "inspect_game",
    "load_curves",
    "load_policy",
    "load_run",
    "load_settings",
    "parse_override",
    "play",
    "train",
]
