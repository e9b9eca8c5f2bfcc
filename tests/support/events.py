"""Events as a run would send them, for testing observers with no game."""

import json
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from trainers.episodes import Episode
from trainers.events import BrainStarted, Gate, Played, Updated
from trainers.runs.checkpoints import BehaviorState
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.training.progress import Progress

SPEC = BehaviorSpec((ObservationSpec((8,)), ObservationSpec((20, 30, 3))), ActionSpec(2, (3,)))
GRAPH = helper.make_model(
    helper.make_graph(
        [
            helper.make_node("MatMul", ["obs_0", "dense/kernel:0"], ["sum:0"], "dense/MatMul"),
            helper.make_node("Split", ["sum:0"], ["left", "right"]),
            helper.make_node("Split", ["right"], ["actions", "unused"]),
        ],
        "policy",
        [helper.make_tensor_value_info("obs_0", TensorProto.FLOAT, ["batch", 8])],
        [helper.make_tensor_value_info("actions", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(np.zeros((8, 8), np.float32), "dense/kernel:0")],
    )
).SerializeToString()


class Clock:
    def __init__(self):
        self.now = 5000.0

    def __call__(self):
        return self.now


def started(behavior="Ball", step=0, *, trains=True, **settings):
    settings = {"max_steps": 10_000, "summary_freq": 1000, **settings}
    return BrainStarted(
        behavior, SPEC, step, BehaviorSettings(**settings) if trains else None, lambda: GRAPH
    )


def episode(reward, behavior="Ball", *, group_reward=0.0, decisions=10, stage=0):
    return Episode(behavior, (0, 0), reward, group_reward, decisions, stage)


def advance(progress, step, rewards=(), *, stage=0, rating=None):
    """Move a `Progress` on as the controller does. A bare reward is an episode of `stage`."""
    progress.step = step
    progress.enter_lesson(stage)
    episodes = (e if isinstance(e, Episode) else episode(e, stage=stage) for e in rewards)
    progress.count(episodes, rating)
    return progress


def resumed(progress, **settings):
    """Make the `Progress` that a resume from this one's checkpoint would have."""
    values = json.loads(json.dumps(progress.state(), allow_nan=False))
    saved = BehaviorState(progress.step, SPEC, {}, values, None, stage=progress.lesson_start)
    return Progress(progress.behavior, progress.settings.model_copy(update=settings), saved=saved)


def stall_at(monkeypatch, step):
    """Have `max_steps: auto` anneal from this step, for a quarter as long again."""
    monkeypatch.setattr("trainers.training.stopping.ANNEALED_EPISODES", 0)
    monkeypatch.setattr(
        "trainers.training.stopping.why_stalled",
        lambda progress, _: "it is short" if progress.step >= step else None,
    )


def played(steps, rewards=(), *, statistics=(), seconds=None, gates=()):
    """A bare step count, or a bare reward, belongs to `Ball`."""
    episodes = [reward if isinstance(reward, Episode) else episode(reward) for reward in rewards]
    return Played(
        steps if isinstance(steps, dict) else {"Ball": steps},
        episodes,
        statistics,
        seconds or {},
        lambda: gates,
        counted=episodes,
    )


def gate(lesson=1, behavior="Ball", **changes):
    """A reward gate in a curriculum whose last lesson is 3."""
    fields = Gate("height", lesson, 4, "Low wall", behavior, "reward", 0.62, 0.8, 100, 100)
    if lesson == 3:
        fields = fields._replace(measure=None, value=None, threshold=None)
    return fields._replace(**changes)


def updated(step, scalars=None, behavior="Ball"):
    random = np.random.default_rng(0)
    returns = random.normal(size=500).astype(np.float32)
    return Updated(
        behavior,
        step,
        scalars or {"Losses/Value Loss": 1.0},
        weights={"dense/kernel": np.arange(64, dtype=np.float32).reshape(8, 8)},
        gradients={"dense/kernel": np.zeros((8, 8), np.float32)},
        continuous_actions=random.normal(size=(500, 2)).astype(np.float32),
        discrete_actions=random.integers(3, size=(500, 1)),
        advantages=returns / 2,
        values=returns + random.normal(0, 0.3, 500).astype(np.float32),
        returns=returns,
        images={"eye": random.integers(256, size=(4, 20, 30, 3), dtype=np.uint8)},
    )


def pinned(event):
    """Have a `BrainStarted` export the policy as it is now, however late it is asked."""
    if not isinstance(event, BrainStarted):
        return event
    model = event.export()
    return replace(event, export=lambda: model)
