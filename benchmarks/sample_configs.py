"""Take each config to an update, a checkpoint, a resume and a model that plays.

    python benchmarks/sample_configs.py ml-agents/config
    python benchmarks/sample_configs.py configs --invalid broken.yaml

A config's sizes are scaled down, its demo paths lead to new recordings, and its `init_path`, game
and checkpoint settings are cleared. It trains over Unity's protocol on a game that has its
behaviors, with teams for self-play and groups for POCA. The exit status is 1 if any step failed or
did not happen. A config that has passed in --results is not run again, so after a change to the
code, give a new folder.
"""

import argparse
import hashlib
import logging
import math
import shutil
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from published import print_table
from runner import ROOT
from sample_player import record, served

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


class MissedStepError(Exception):
    """Something that should have happened did not."""


def require(happened: object, otherwise: str) -> None:
    """Raise `MissedStepError` unless it happened."""
    if not happened:
        raise MissedStepError(otherwise)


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


def cast(settings: RunSettings) -> dict[str, BehaviorSettings]:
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


class Stint(logging.Handler):
    """One call of `train`, with all that it reported."""

    def __init__(self, settings: RunSettings) -> None:
        super().__init__(logging.WARNING)
        self.events: list[Event] = []
        logging.getLogger("trainers").addHandler(self)
        self._faults: list[str] = []
        try:
            with served(settings, cast(settings)) as connected:
                run = api.train(connected, callbacks=[lambda event, _: self.events.append(event)])
        finally:
            logging.getLogger("trainers").removeHandler(self)
        require(not self._faults, "; ".join(self._faults))
        require(self.of(Saved), "nothing was saved")
        self.brains = run.checkpoint().brains
        self.models = {name: path.read_bytes() for name, path in run.models().items()}

    def emit(self, record: logging.LogRecord) -> None:
        """Note the troubles that a run carries on through."""
        if record.levelno >= logging.ERROR or "rolled back" in record.getMessage():
            self._faults.append(record.getMessage())

    def of(self, kind: type, behavior: str | None = None) -> list[Any]:
        """List the events of one kind, or those of them that concern one behavior."""
        events = (event for event in self.events if isinstance(event, kind))
        return [event for event in events if behavior is None or event.behavior == behavior]


def check_training(stint: Stint, name: str, settings: BehaviorSettings) -> None:
    """Check that every part of a brain learned, and that it was saved at its last step."""
    updates = stint.of(Updated, name)
    require(len(updates) > 1, f"{name} had {len(updates)} updates")
    scalars = {tag: value for update in updates for tag, value in update.scalars.items()}
    require(all(map(math.isfinite, scalars.values())), f"{name} has figures that are not finite")
    for tag in (LOSSES[feature] for feature in features(settings) if feature in LOSSES):
        require(scalars.get(tag), f"{name} reported no {tag}")
    first, last = updates[0].weights, updates[-1].weights
    moved = (not np.array_equal(first[key], last[key]) for key in first if key.startswith("actor/"))
    require(any(moved), f"{name}'s policy did not change")
    if settings.self_play:
        ratings = {played.ratings.get(name) for played in stint.of(Played)} - {None}
        require(len(ratings) > 1, f"{name}'s ELO did not move")
    require(stint.brains[name].step >= STEPS, f"{name} was saved before its last step")


def check_resume(before: Stint, after: Stint, name: str) -> None:
    """Check that a brain went on from its saved step and weights, and has a well-formed model."""
    (started,), saved = after.of(BrainStarted, name), before.brains[name].step
    require(started.step == saved, f"{name} resumed at step {started.step}, not {saved}")
    same = weights(started.graph) == weights(before.models[name])
    require(same, f"{name} resumed with other weights")
    step, model = after.brains[name].step, onnx.load_from_string(after.models[name])
    require(step > saved, f"{name} took no steps after the resume")
    onnx.checker.check_model(model, full_check=True)
    labels = {label.key: label.value for label in model.metadata_props}
    require(labels["step"] == str(step), f"{name}'s model is not that of its last step")


def exercise(config: Path, folder: Path) -> str:
    """Take one config through every step, and list what it trained."""
    settings = prepare(config, folder, STEPS)
    behaviors: Mapping[str, BehaviorSettings] = cast(settings)
    for number, (name, behavior) in enumerate(behaviors.items()):
        if behavior.reward_signals.gail or behavior.behavioral_cloning:
            record(name, behavior, folder / f"demos-{number}")
    first = Stint(settings)
    for name, behavior in behaviors.items():
        check_training(first, name, behavior)

    further = max(brain.step for brain in first.brains.values()) + RESUMED_STEPS
    second = Stint(prepare(config, folder, further).changed("checkpoint_settings", resume=True))
    for name in behaviors:
        check_resume(first, second, name)

    with served(settings, behaviors) as connected:
        scores = api.evaluate(connected, episodes=8)
    require(scores.keys() == behaviors.keys(), f"only the models of {list(scores)} played")
    return "; ".join(f"{name}: {', '.join(features(own))}" for name, own in behaviors.items())


def outcome(config: Path, results: Path, invalid: bool) -> tuple[bool, str]:
    """Tell whether a config did as it should, and how. A pass is kept in its folder."""
    if invalid:
        try:
            api.load_settings(config)
        except BrainyardError:
            return True, "refused, as it should be"
        return False, "it was expected to be refused"
    folder = results / f"{config.stem}-{hashlib.sha256(config.read_bytes()).hexdigest()[:8]}"
    passed = folder / "passed.txt"
    if not passed.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            passed.write_text(exercise(config, folder), encoding="utf-8")
        except Exception as error:
            traceback.print_exc()
            return False, " ".join(f"{type(error).__name__}: {error}".split())
    return True, passed.read_text(encoding="utf-8")


def rows(configs: list[Path], options: argparse.Namespace) -> Iterator[tuple[Path, bool, str]]:
    """Run the configs in turn, reporting progress."""
    for config in configs:
        began = time.monotonic()
        passed, detail = outcome(config, options.results.resolve(), config.name in options.invalid)
        word = "passed" if passed else "FAILED"
        print(f"{config}: {word} in {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        yield config, passed, detail


def main() -> None:
    """Read the command line, and print the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("paths", nargs="+", type=Path, help="configs, or folders of them")
    add("--invalid", nargs="+", default=[], metavar="NAME", help="files that must be refused")
    add("--results", type=Path, default=ROOT / "results" / "sample-configs")
    options = parser.parse_args()
    configs = []
    for path in options.paths:
        if not (found := [path] if path.is_file() else sorted(path.rglob("*.y*ml"))):
            parser.error(f"there is no config in {path}")
        configs += found
    logging.basicConfig(format="  %(message)s")
    table = list(rows(configs, options))
    cells = [
        [f"{config.parent.name}/{config.name}", "yes" if passed else "**no**", detail]
        for config, passed, detail in table
    ]
    print_table(["Config", "Passed", "Behaviors"], cells)
    failed = sum(not passed for _, passed, _ in table)
    print(f"{len(table) - failed} of {len(table)} did as they should.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
