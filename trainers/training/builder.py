"""Loading TensorFlow, then building and compiling trainers, on a thread beside the game's."""

import importlib
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trainers.demos.reader import DemoError
from trainers.errors import SettingsError
from trainers.networks.transfer import SENSOR, Transfer, transfer
from trainers.policies.teacher import ImportedModel
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import BehaviorSpec, RunPosition
from trainers.training.origin import FRESH, Origin
from trainers.training.plan import network_changes

if TYPE_CHECKING:
    from trainers.algorithms.state import TrainerState

logger = logging.getLogger(__name__)


class TrainerPlan(NamedTuple):
    """What one behavior's trainer is built from."""

    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings  # with steps in decisions
    seeds: np.random.SeedSequence
    choices: Mapping[str, Any] = {}  # the part of `settings` that `auto` filled in
    reward_function: Callable[..., object] | None = None
    termination_function: Callable[..., object] | None = None
    origin: Origin = FRESH
    imported: ImportedModel | None = None  # to take over from, also in a resume that is still at it
    shape: Json = {}  # noqa: RUF012 (the network settings that an imported model gave)
    position: Callable[[], RunPosition] = RunPosition


class TrainerBuilder:
    """Does its jobs one at a time, in the order in which they were given.

    TensorFlow numbers functions as it traces them, and XLA's cache goes by those numbers. So a
    launch finds the last one's code only if it does the same things in the same order.
    """

    def __init__(self, device: str | None = None, stopping: Callable[[], bool] = bool) -> None:
        self._device, self._stopping = device, stopping
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="builder")

    def load(self) -> Future[Any]:
        """Import TensorFlow."""
        return self._thread.submit(importlib.import_module, "trainers.algorithms.build")

    def build(self, plan: TrainerPlan, rng: np.random.Generator) -> "TrainerState":
        """Build a trainer, and wait for it."""
        return self._thread.submit(self._build, plan, rng).result()

    def compile(self, state: "TrainerState") -> Future[bool]:
        """Compile a trainer's update. The result is false if a stop came first."""
        return self._thread.submit(self._compile, state)

    def finish(self, compiling: Future[bool]) -> bool:
        """Wait until every behavior's update has compiled, and return this one's result."""
        self._thread.submit(bool).result()
        return compiling.result()

    def close(self) -> None:
        """End the thread, after the job that it is doing."""
        self._thread.shutdown(cancel_futures=True)

    def _build(self, plan: TrainerPlan, rng: np.random.Generator) -> "TrainerState":
        from trainers.algorithms.base import TrainerContext  # these need TensorFlow
        from trainers.algorithms.build import build_trainer

        context = TrainerContext(
            plan.behavior,
            plan.spec,
            plan.settings,
            rng,
            stopping=self._stopping,
            reward_function=plan.reward_function,
            termination_function=plan.termination_function,
            choices=plan.choices,
            position=plan.position,
        )
        try:
            state = build_trainer(context, self._device, plan.imported)
        except (SettingsError, DemoError) as error:
            raise type(error)(f"{plan.behavior!r} cannot train: {error}") from error
        if plan.origin.resumed:
            state.load(plan.origin.resumed.arrays)
        elif plan.origin.state:
            _initialize(state, plan, plan.origin.state)
        return state

    def _compile(self, state: "TrainerState") -> bool:
        if self._stopping():
            return False
        state.compile()
        return True


def _initialize(state: "TrainerState", plan: TrainerPlan, source: BehaviorState) -> None:
    own = state.network.state_dict()
    result = transfer(source.arrays, source.spec, own, plan.spec)
    # These moments give an `auto` PPO critic's outputs their unit.
    units = {name: array for name, array in source.arrays.items() if name == "popart"}
    state.load(result.arrays | units)
    origin = f"{plan.origin.path} at step {source.step:,}"
    report = describe_transfer(result, plan.spec)
    logger.info("%s starts from %s: %s.", plan.behavior, origin, report)
    logger.debug("Arrays kept in part: %s. New arrays: %s.", result.widened, result.fresh)
    for change in network_changes(source, plan.spec, plan.settings):
        logger.warning("%s: %s, so it may not begin by acting as it did.", plan.behavior, change)


def describe_transfer(result: Transfer, spec: BehaviorSpec) -> str:
    """Say which parts of a network did not keep all their weights, by sensor and by role."""

    def part(array: str) -> str:
        sensor = SENSOR.search(array)
        if sensor and int(sensor[1]) < len(spec.observations):
            name = spec.observations[int(sensor[1])].name
            return f"the sensor {name!r}" if name else f"sensor {sensor[1]}"
        if not array.startswith("actor/"):
            return "the critic"
        return "the actions" if "/head/" in array else "the policy's hidden layers"

    def parts(arrays: list[str]) -> str:
        return f"the weights for {', '.join(dict.fromkeys(map(part, arrays)))}"

    clauses = []
    if result.widened:
        clauses.append(f"kept in part, as the size changed: {parts(result.widened)}")
    if result.fresh:
        clauses.append(f"to be learned afresh: {parts(result.fresh)}")
    if result.kept:
        clauses.append("all other weights are kept" if clauses else "all weights are kept")
    return "; ".join(clauses)
