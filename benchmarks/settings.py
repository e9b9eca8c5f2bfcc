"""Compare how Brainyard and mlagents read the same config files.

For each YAML file under the folder that mlagents accepts, every setting that it resolves must
equal ours, and it must read our `check` output to the same settings again.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import executable
from trainers.errors import BrainyardError, SettingsError
from trainers.settings.dump import dump_settings
from trainers.settings.load import load_config

PEER = """
import json, sys
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.cli_utils import load_config
from mlagents.trainers.settings import RunOptions, TrainerSettings

register_trainer_plugins()
results = {}
for path in json.load(sys.stdin):
    TrainerSettings.default_override = None
    try:
        options = RunOptions.from_dict(load_config(path))
        options.checkpoint_settings.prioritize_resume_init()
        results[path] = options.as_dict()
    except Exception as error:
        results[path] = type(error).__name__
print(json.dumps(results))
"""

NO_EFFECT = {"load_model", "train_model"}
PATHS = {"init_path", "demo_path", "env_path", "results_dir"}
ABSENT = "<absent>"


def peer_settings(python: Path, files: list[Path]) -> dict[Path, dict | str]:
    """Parse files with mlagents. One that it refuses maps to the name of the error."""
    names = json.dumps([str(file) for file in files])
    run = subprocess.run([python, "-E", "-c", PEER], input=names, capture_output=True, text=True)
    if run.returncode:
        raise BrainyardError(f"{python} could not run the mlagents parser:\n{run.stderr}")
    return {Path(name): result for name, result in json.loads(run.stdout.splitlines()[-1]).items()}


def pairs(theirs: object, ours: object, path: str = "") -> Iterator[tuple[str, object, object]]:
    """Yield each value that mlagents resolves, beside ours for the same key."""
    key = path.rpartition(".")[2]
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        theirs, ours = dict(enumerate(theirs)), dict(enumerate(ours))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        if key in ("behaviors", "environment_parameters", "reward_signals"):
            yield path, sorted(theirs), sorted(name for name in ours if ours[name] is not None)
        for name in theirs:
            if name not in NO_EFFECT:
                yield from pairs(theirs[name], ours.get(name, ABSENT), f"{path}.{name}")
    elif key in PATHS and isinstance(theirs, str):
        yield path, theirs.replace("\\", "/"), ours
    else:
        yield path, {} if key == "environment_parameters" and theirs is None else theirs, ours


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("python", type=executable, help="an interpreter that has mlagents 1.1.0")
    parser.add_argument("folder", type=Path, help="where to look for config files")


def run(options: argparse.Namespace) -> bool:
    """Print each disagreement and a summary, and return whether there was none."""
    files = sorted(options.folder.rglob("*.y*ml"))
    ours, dumps = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, file in enumerate(files):
            try:
                ours[file] = load_config(file, quiet=True)
            except SettingsError:
                continue
            dumps[file] = Path(scratch, f"{number}.yaml")
            dumps[file].write_text(dump_settings(ours[file]), encoding="utf-8")
        theirs = peer_settings(options.python, [*files, *dumps.values()])

    faults, compared, values = [], 0, 0
    for file in files:
        if isinstance(theirs[file], str):
            verdict = "accepts" if file in ours else "refuses"
            print(f"{file}: mlagents refuses it ({theirs[file]}); Brainyard {verdict} it")
        elif file not in ours:
            faults.append(f"{file}: only mlagents accepts it")
        else:
            compared += 1
            resolved = ours[file].model_dump(mode="json")
            values += sum(1 for _ in pairs(theirs[file], resolved))
            for label, result in (("file", theirs[file]), ("check output", theirs[dumps[file]])):
                faults += [
                    f"{file} ({label}): {path[1:]}: mlagents {peer!r}, Brainyard {own!r}"
                    for path, peer, own in pairs(result, resolved)
                    if peer != own
                ]
    for fault in faults:
        print(fault)
    print(f"{compared} of {len(files)} files compared, {values} values, {len(faults)} differences")
    return bool(compared) and not faults
