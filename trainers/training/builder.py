"""Building trainers. TensorFlow loads and their updates compile on a thread beside the game's."""

import importlib
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trainers.demos.reader import DemoError
from trainers.errors import SettingsError
from trainers.networks.device import gpu_index, name_unseen_gpu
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
    """Builds trainers. Its thread imports TensorFlow, and then compiles their updates in turn.

    TensorFlow numbers functions as it traces them, and XLA's cache goes by those numbers. So a
    launch finds the last one's code only if it does the same things in the same order.
    """

    def __init__(self, device: str | None = None, stopping: Callable[[], bool] = bool) -> None:
        self._device, self.stopping = device, stopping
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="builder")
        self._loading: Future[Any] | None = None

    def load(self) -> Future[Any]:
        """Import TensorFlow."""
        if self._loading is None:
            self._loading = self._thread.submit(self._load)
        return self._loading

    def compile(self, state: "TrainerState") -> Callable[[], None]:
        """Queue a trainer's update for compiling, and return a function that waits for it.

        If its turn has not come by then, that function compiles it, and so waits for no other.
        """
        job = self._thread.submit(lambda: None if self.stopping() else state.compile())
        return lambda: state.compile() if job.cancel() else job.result()

    def close(self) -> None:
        """End the thread, after the job that it is doing."""
        self._thread.shutdown(cancel_futures=True)

    def build(self, plan: TrainerPlan, rng: np.random.Generator) -> "TrainerState":
        """Build a trainer, with the weights of its origin."""
        self.load().result()
        from trainers.algorithms.base import TrainerContext  # these need TensorFlow
        from trainers.algorithms.build import build_trainer

        context = TrainerContext(
            plan.behavior,
            plan.spec,
            plan.settings,
            rng,
            stopping=self.stopping,
            reward_function=plan.reward_function,
            termination_function=plan.termination_function,
            choices=plan.choices,
            position=plan.position,
        )
        try:
            state = build_trainer(context, self._device, plan.imported)
        except (SettingsError, DemoError) as error:
            raise type(error)(f"{plan.behavior!r} cannot train: {error}") from error
        if (saved := plan.origin.resumed) and saved.spec.matches(plan.spec):
            state.load(saved.arrays)
        elif saved:
            _grow(state, plan, saved)
        elif plan.origin.state:
            _initialize(state, plan, plan.origin.state)
        return state

    def _load(self) -> Any:
        build = importlib.import_module("trainers.algorithms.build")
        if not build.count_gpus() and (self._device is None or gpu_index(self._device) is not None):
            name_unseen_gpu()
        return build


def _grow(state: "TrainerState", plan: TrainerPlan, saved: BehaviorState) -> None:
    """Resume in a game that has gained observations or actions.

    Stored steps lack them, so those are dropped. Optimizers and reward models, which have arrays
    for each sensor, start afresh.
    """
    result = transfer(saved.arrays, saved.spec, state.network.state_dict(), plan.spec)
    parts = [each for each in state.trainer.parts if any(map(SENSOR.search, each.state_dict()))]
    dropped = {name for each in (*parts, *state.trainer.stores) for name in each.state_dict()}
    state.load({n: a for n, a in saved.arrays.items() if n not in dropped} | result.arrays)
    logger.info(
        "%s has gained observations or actions, and goes on from step %s: %s.",
        *(plan.behavior, f"{saved.step:,}", describe_transfer(result, plan.spec)),
    )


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
