"""What every learning algorithm offers, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import BehaviorSettings, RewardSignalSettings
from trainers.specs import Array, BehaviorSpec, RunPosition


class TrainerContext(NamedTuple):
    """All that a trainer is made from."""

    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings  # with steps in decisions
    rng: np.random.Generator
    use_xla: bool = True  # false where convolutions would run on a CPU
    stopping: Callable[[], bool] = lambda: False  # a long update should then end soon
    reward_function: Callable[..., object] | None = None  # the user's, for imagined steps
    signal: RewardSignalSettings | None = None  # a reward signal's own settings, in its factory
    choices: Mapping[str, Any] = {}  # the part of `settings` that `auto` filled in
    termination_function: Callable[..., object] | None = None  # like `reward_function`
    position: Callable[[], RunPosition] = RunPosition  # it stays the same during an update

    def schedule(self, step: int) -> float:
        """Return how far a linear schedule has come at this step, from 0 to 1 at the end.

        Under `max_steps: auto` it stays at 0 until the run anneals.
        """
        limit = self.settings.max_steps
        return 1 - self.position().remaining if limit == "auto" else min(step / limit, 1)


class Stateful(Protocol):
    """Something whose state is named arrays. No two parts of a trainer share a name."""

    def state_dict(self) -> dict[str, Array]:
        """Copy out the state."""

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned. Other parts' arrays are there too."""


class Trainer(Protocol):
    """Changes a network, a batch of trajectories at a time. Only one thread at a time calls it.

    Its `TrainerState` buffers trajectories, publishes the policy after each update, undoes an
    update that went wrong, and supplies checkpoints with their arrays. A plug-in needs only
    `network`, `update_interval` and `update`, which may return just scalars by TensorBoard tag.
    """

    @property
    def network(self) -> PolicyNetwork:
        """The policy, with any critics that another run may start from."""

    @property
    def parts(self) -> Sequence[Stateful]:
        """The rest of what learns, such as optimizers. Their arrays have fixed shapes."""

    @property
    def stores(self) -> Sequence[Stateful]:
        """What is too large to copy at every update, and is only saved in checkpoints."""

    @property
    def update_interval(self) -> int:
        """Buffered steps, padding included, that trigger an update."""

    @property
    def normalizes_first(self) -> bool:
        """Whether new observations reach the normalizer before `update`, and not after it.

        An on-policy update needs the statistics that its data was played with. Any other should
        train with those that its policy will play with.
        """

    def compile(self) -> None:
        """Prepare for the first update while its data is collected. It changes nothing."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from new trajectories. `step` counts all so far, these included.

        The last update gets what is left, which may be a single step.
        """


def first_step(trajectories: Sequence[Trajectory], step: int) -> int:
    """Return the step count before these trajectories, given the count after them.

    Schedules are read there. At `step`, one that ends within the batch would waste all of it.
    """
    return max(step - sum(trajectory.steps for trajectory in trajectories), 0)
