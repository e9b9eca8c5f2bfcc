"""The Python API, which the command line uses too. Only training and exporting need TensorFlow."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

import trainers.envs.unity.messages  # noqa: F401 (lets users import mlagents_envs)
from trainers.api.launch import load_settings
from trainers.runs.reader import Run
from trainers.runs.run import load_run
from trainers.settings.options import reword_options
from trainers.settings.overrides import parse_override
from trainers.stop import StopRequest

if TYPE_CHECKING:
    from trainers.api.doctor import diagnose
    from trainers.api.environments import gym_env, pettingzoo_env
    from trainers.api.levels import export_levels
    from trainers.api.models import export, load_policy
    from trainers.api.playing import evaluate, evaluate_against, explain, inspect_game, play
    from trainers.api.setup import Control
    from trainers.api.training import train
    from trainers.evaluation.matches import WinRate
    from trainers.evaluation.scoring import Score
    from trainers.report.curves import load_curves, plot_curves

# These need ONNX Runtime or TensorBoard, which resolving settings should not wait for.
_ON_FIRST_USE = {
    "trainers.api.models": ("export", "load_policy"),
    "trainers.api.levels": ("export_levels",),
    "trainers.api.environments": ("gym_env", "pettingzoo_env"),
    "trainers.api.doctor": ("diagnose",),
    "trainers.api.playing": ("evaluate", "evaluate_against", "explain", "inspect_game", "play"),
    "trainers.api.training": ("train",),
    "trainers.api.setup": ("Control",),
    "trainers.report.curves": ("load_curves", "plot_curves"),
    "trainers.evaluation.scoring": ("Score",),
    "trainers.evaluation.matches": ("WinRate",),
}

__all__ = [
    "Control",
    "Run",
    "Score",
    "StopRequest",
    "WinRate",
    "diagnose",
    "evaluate",
    "evaluate_against",
    "explain",
    "export",
    "export_levels",
    "gym_env",
    "inspect_game",
    "load_curves",
    "load_policy",
    "load_run",
    "load_settings",
    "parse_override",
    "pettingzoo_env",
    "play",
    "plot_curves",
    "train",
]

# These modules log messages that name options. A filter on `trainers` would not see their records.
_NAMING_OPTIONS = (
    "api.kept",
    "api.training",
    "diagnosis.monitor",
    "distributed.collector",
    "envs.unity.environment",
    "evaluation.background",
    "evaluation.scoring",
    "evaluation.watchdog",
    "explain.analysis",
    "training.controller",
    "training.factory",
)
for _module in _NAMING_OPTIONS:
    logging.getLogger(f"trainers.{_module}").addFilter(reword_options)


def __getattr__(name: str) -> object:
    for module, names in _ON_FIRST_USE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
