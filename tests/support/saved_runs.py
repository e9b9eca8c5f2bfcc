"""Small runs for tests of the run folder, with checkpoints that can be checked from their step."""

import contextlib

import numpy as np

from trainers.events import BrainStarted, Finished
from trainers.runs.checkpoints import BehaviorState, Checkpoint
from trainers.runs.folder import RunFolder
from trainers.runs.record.recorder import Recorder
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import CheckpointSettings, EnvSettings, RunSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec(
    (ObservationSpec((8,), "body"), ObservationSpec((20, 20, 3), "eye", "uint8")),
    ActionSpec(2, (3, 2)),
)


def settings_for(results, *, game="balance", max_steps=1000, **start):
    return RunSettings(
        default_settings=BehaviorSettings(max_steps=max_steps),
        env_settings=EnvSettings(env_path=game, seed=7),
        checkpoint_settings=CheckpointSettings(results_dir=results.as_posix(), **start),
    )


def model_at(step):
    return f"model of step {step}".encode()


def brain_at(step, reward=None, stage=0, *, exported=True):
    arrays = {"policy/dense/kernel": np.full((4, 3), step, np.float32), "file": np.array(step)}
    model = model_at(step) if exported else None
    return BehaviorState(step, SPEC, arrays, {"updates": step}, model, reward, stage)


def checkpoint_of(**brains):
    return Checkpoint(brains, {"lessons": {"height": 1}})


def started(behavior="Walker", step=0):
    return BrainStarted(behavior, SPEC, step, BehaviorSettings())


@contextlib.contextmanager
def launch(settings, **options):
    with RunFolder(settings) as folder, Recorder(folder.path, settings, **options) as recorder:
        yield folder, recorder


def train(results, *states, keep=5, sources=(), **options):
    """Save each state of one behavior, or each whole checkpoint, and finish."""
    with launch(settings_for(results, **options), sources=sources) as (folder, recorder):
        recorder(started())
        for state in states:
            checkpoint = state if isinstance(state, Checkpoint) else checkpoint_of(Walker=state)
            recorder(folder.save(checkpoint, dict.fromkeys(checkpoint.brains, keep)))
        recorder(Finished("every behavior reached max_steps", complete=True))
    return folder.path


def restored(results):
    with RunFolder(settings_for(results, resume=True)) as folder:
        return folder.restored


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
