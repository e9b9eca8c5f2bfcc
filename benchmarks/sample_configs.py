"""Take each config to an update, a checkpoint, a resume and a model that plays.

A config's sizes are scaled down, its demo paths lead to new recordings, and its `init_path`, game
and checkpoint settings are cleared. It trains over Unity's protocol on a game that has its
behaviors, with teams for self-play and groups for POCA.
"""

import argparse
import logging
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml

from benchmarks import harness
from benchmarks.sample_player import record, served
from trainers import api
from trainers.errors import BrainyardError
from trainers.events import BrainStarted, Event, Played, Saved, Updated
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.dump import dump_settings
from trainers.settings.run import RunSettings

STEPS, RESUMED_STEPS = 200, 30
LARGEST = {
    "batch_size": 16,
    "buffer_size": 64,
    "buffer_init_steps": 16,
    "steps_per_update": 1,
    "reward_signal_steps_per_update": 1,
    "hidden_units": 16,
    "sequence_length": 4,
    "memory_size": 8,
    "time_horizon": 8,
    "summary_freq": 100,
    "samples_per_update": 64,
    "save_steps": 40,
    "swap_steps": 40,
    "team_change": 120,
}
UNLISTED = "Unlisted"  # the behavior that gets a config's `default_settings`
LOSSES = {
    "ppo": "Losses/Policy Loss",
    "poca": "Losses/Baseline Loss",
    "sac": "Losses/Q1 Loss",
    "curiosity": "Losses/Curiosity Forward Loss",
    "rnd": "Losses/RND Loss",
    "gail": "Losses/GAIL Loss",
    "cloning": "Losses/Pretraining Loss",
}


class Run(harness.Measurement):
    """A config that passed, and what it trained."""

    trained: str


def require(happened: object, otherwise: str) -> None:
    """Raise an error unless it happened."""
    if not happened:
        raise BrainyardError(otherwise)


def scaled_down(section: dict[str, Any], demos: Path) -> dict[str, Any]:
    """Copy a behavior's settings with sizes no more than `LARGEST`, and these recordings."""

    def scaled(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return scaled_down(value, demos)
        if key in LARGEST and value is not None:
            return np.minimum(value, LARGEST[key]).tolist()
        return str(demos) if key == "demo_path" else value

    return {key: scaled(key, value) for key, value in section.items()}


def prepare(config: Path, folder: Path, steps: int) -> RunSettings:
    """Write the config as it will be run, and load that."""
    data = yaml.safe_load(dump_settings(api.load_settings(config)))

    def small(section: dict[str, Any], number: int) -> dict[str, Any]:
        cleared = {"init_path": None, "max_steps": steps}
        return scaled_down(section, folder / f"demos-{number}") | cleared

    listed = data["behaviors"]
    data["behaviors"] = {name: small(listed[name], i) for i, name in enumerate(listed)}
    if data["default_settings"] or not listed:
        data["default_settings"] = small(data["default_settings"] or {}, len(listed))
    data["env_settings"] = {"seed": 1}
    data["checkpoint_settings"] = {"results_dir": str(folder), "run_id": "run"}
    written = folder / f"config-{steps}.yaml"
    written.write_text(yaml.safe_dump(data, sort_keys=False), encoding="utf-8")
    return api.load_settings(written)


def game_behaviors(settings: RunSettings) -> dict[str, BehaviorSettings]:
    """List the behaviors that the game must have."""
    names = [*settings.behaviors, *([UNLISTED] if settings.default_settings else [])]
    return {name: settings.for_behavior(name) for name in names}


def features(settings: BehaviorSettings) -> list[str]:
    """Name a behavior's trainer and all that is added to it."""
    additions = {
        "cloning": settings.behavioral_cloning,
        "self-play": settings.self_play,
        "memory": settings.network_settings.memory,
    }
    signals = (name for name in settings.signals if name != "extrinsic")
    return [settings.trainer_type, *signals, *(name for name, on in additions.items() if on)]


def weights(model: bytes) -> list[bytes]:
    """List a model's constants."""
    constants = onnx.load_from_string(model).graph.initializer
    return sorted(onnx.numpy_helper.to_array(each).tobytes() for each in constants)


class Training(logging.Handler):
    """One call of `train`, with all that it reported."""

    def __init__(self, settings: RunSettings) -> None:
        super().__init__(logging.WARNING)
        self.events: list[Event] = []
        self.first_models: dict[str, bytes] = {}
        logging.getLogger("trainers").addHandler(self)
        self._faults: list[str] = []
        try:
            with served(settings, game_behaviors(settings)) as connected:
                run = api.train(connected, callbacks=[self._note])
        finally:
            logging.getLogger("trainers").removeHandler(self)
        require(not self._faults, "; ".join(self._faults))
        require(self.of(Saved), "nothing was saved")
        self.brains = run.checkpoint().brains
        self.models = {name: path.read_bytes() for name, path in run.models().items()}

    def _note(self, event: Event, _: api.Control) -> None:
        self.events.append(event)
        if isinstance(event, BrainStarted):
            self.first_models[event.behavior] = event.export()

    def emit(self, record: logging.LogRecord) -> None:
        """Note the troubles that a run carries on through."""
        if record.levelno >= logging.ERROR or "rolled back" in record.getMessage():
            self._faults.append(record.getMessage())

    def of(self, kind: type, behavior: str | None = None) -> list[Any]:
        """List the events of one kind, or those of them that concern one behavior."""
        events = (event for event in self.events if isinstance(event, kind))
        return [event for event in events if behavior is None or event.behavior == behavior]


def check_training(training: Training, name: str, settings: BehaviorSettings) -> None:
    """Check that every part of a behavior learned, and that it was saved at its last step."""
    updates = training.of(Updated, name)
    require(len(updates) > 1, f"{name} had {len(updates)} updates")
    scalars = {tag: value for update in updates for tag, value in update.scalars.items()}
    require(all(map(math.isfinite, scalars.values())), f"{name} has figures that are not finite")
    for tag in (LOSSES[feature] for feature in features(settings) if feature in LOSSES):
        require(scalars.get(tag), f"{name} reported no {tag}")
    first, last = updates[0].weights, updates[-1].weights
    moved = (not np.array_equal(first[key], last[key]) for key in first if key.startswith("actor/"))
    require(any(moved), f"{name}'s policy did not change")
    if settings.self_play:
        ratings = {played.ratings.get(name) for played in training.of(Played)} - {None}
        require(len(ratings) > 1, f"{name}'s ELO did not move")
    require(training.brains[name].step >= STEPS, f"{name} was saved before its last step")


def check_resume(before: Training, after: Training, name: str) -> None:
    """Check that a behavior went on from its saved step and weights, and has a valid model."""
    (started,), saved = after.of(BrainStarted, name), before.brains[name].step
    require(started.step == saved, f"{name} resumed at step {started.step}, not {saved}")
    same = weights(after.first_models[name]) == weights(before.models[name])
    require(same, f"{name} resumed with other weights")
    step, model = after.brains[name].step, onnx.load_from_string(after.models[name])
    require(step > saved, f"{name} took no steps after the resume")
    onnx.checker.check_model(model, full_check=True)
    labels = {label.key: label.value for label in model.metadata_props}
    require(labels["step"] == str(step), f"{name}'s model is not that of its last step")


def exercise(config: Path, folder: Path) -> str:
    """Take one config through every step, and list what it trained."""
    settings = prepare(config, folder, STEPS)
    behaviors: Mapping[str, BehaviorSettings] = game_behaviors(settings)
    for number, (name, behavior) in enumerate(behaviors.items()):
        if behavior.reward_signals.gail or behavior.behavioral_cloning:
            record(name, behavior, folder / f"demos-{number}")
    first = Training(settings)
    for name, behavior in behaviors.items():
        check_training(first, name, behavior)

    further = max(saved.step for saved in first.brains.values()) + RESUMED_STEPS
    second = Training(prepare(config, folder, further).changed("checkpoint_settings", resume=True))
    for name in behaviors:
        check_resume(first, second, name)

    with served(settings, behaviors) as connected:
        scores = api.evaluate(connected, episodes=8)
    require(scores.keys() == behaviors.keys(), f"only the models of {list(scores)} played")
    return "; ".join(f"{name}: {', '.join(features(own))}" for name, own in behaviors.items())


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add = parser.add_argument
    add("paths", nargs="+", type=Path, help="configs, or folders of them")
    add("--invalid", nargs="+", default=[], metavar="NAME", help="files that must be refused")
    harness.add_results_options(parser)


def measure(config: Path, invalid: bool, folder: Path) -> dict[str, str]:
    """Exercise a config, or check that an invalid one is refused."""
    if not invalid:
        return {"trained": exercise(config, folder)}
    try:
        api.load_settings(config)
    except BrainyardError:
        return {"trained": "refused, as it should be"}
    raise BrainyardError("it was expected to be refused")


def run(options: argparse.Namespace) -> bool:
    """Run the configs that have not passed yet, and print the table."""
    configs = []
    for path in options.paths:
        configs += (found := [path] if path.is_file() else sorted(path.rglob("*.y*ml")))
        require(found, f"There is no config in {path}.")
    results = harness.Results(options, Run)
    for config in configs:
        once = partial(measure, config, config.name in options.invalid)
        results.ensure(once, task=str(config), setting="scaled down", seed=1)
    passed = {run.task: run.trained for run in results.read()}
    rows = [[config, config in passed, passed.get(config, "")] for config in map(str, configs)]
    return harness.print_table(["Config", "Passed", "Behaviors"], rows)
