"""Proximal policy optimization for one brain, with the meanings that ML-Agents gives it."""

import contextlib
import logging
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.descent import Descent, Minibatch, Rates
from trainers.algorithms.experience import Experience
from trainers.algorithms.losses import Targets
from trainers.algorithms.replay import Replay
from trainers.algorithms.returns import discounted_sums, explained_variance, generalized_advantages
from trainers.arrays import Array
from trainers.errors import GameError
from trainers.events import Updated
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.convert import convert_policy
from trainers.networks.device import CPU, WIDE, choose_device
from trainers.networks.normalizer import merge_moments, new_moments
from trainers.rollout.policy import Snapshot
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import BehaviorSettings, PPOHyperparameters, RewardSignalSettings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

FLOORS = Rates(learning_rate=1e-10, beta=1e-5, epsilon=0.1)
LARGEST_CORRECTION = 2.0  # of a stale action's importance weight
FAILURES_IN_A_ROW = 5
PRIMING_STEPS = 256
LOSS_TAGS = (
    "Losses/Policy Loss",
    "Losses/Value Loss",
    "Policy/Entropy",
    "Policy/Approximate KL",
    "Policy/Clip Fraction",
)


def scheduled_rates(settings: PPOHyperparameters, progress: float) -> Rates:
    """Move each linear schedule from its value towards its floor, as progress goes to 1."""
    starts = (settings.learning_rate, settings.beta, settings.epsilon)
    kinds = (settings.learning_rate_schedule, settings.beta_schedule, settings.epsilon_schedule)
    left = max(1 - progress, 0)
    rates = zip(starts, FLOORS, kinds, strict=True)
    return Rates(*(end + (at - end) * left if kind == "linear" else at for at, end, kind in rates))


class PPOTrainer:
    """Takes trajectories, learns from each full buffer, and publishes snapshots.

    `add` and `take` may run during an `update` on another thread. `snapshot` and `arrays` are
    replaced whole, and only by finite values.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        rng: np.random.Generator,
        device: str | None = None,
    ) -> None:
        self._behavior, self._settings, self._ppo, self._rng = behavior, settings, settings.ppo, rng
        network = settings.network_settings
        self._length = network.memory.sequence_length if network.memory else 1
        if settings.threaded and max(network.widths) < WIDE:
            _leave_a_core_to_the_game()
        gpus = len(tf.config.list_physical_devices("GPU"))
        self._device = choose_device(device, gpus, spec, network)
        has_images = any(sensor.kind == "image" for sensor in spec.observations)
        convolves = has_images and network.vis_encode_type != "fully_connected"
        with tf.device(self._device):
            self.network = ActorCritic(spec, network, self._ppo.shared_critic, rng)
            # On a CPU, XLA's convolutions are several times slower than TensorFlow's.
            use_xla = not (convolves and self._device == CPU)
            self._descent = Descent(self.network, self._ppo, self._length, use_xla)
        self._replay = Replay(self.network, self._length)
        self._return_moments = new_moments(1)
        self._trajectories: list[Trajectory] = []
        self._held = self._failures = 0
        self.snapshot = Snapshot(-1, convert_policy(self.network), {})
        self._publish(self._current_arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Replace these of `arrays`, such as all from a checkpoint, or only the network's."""
        self._assign({**self.arrays, **arrays})
        self._publish(self._current_arrays())

    def add(self, trajectory: Trajectory) -> None:
        """Put a trajectory in the buffer. As in ML-Agents, its padding counts too."""
        self._trajectories.append(trajectory)
        self._held += math.ceil(trajectory.steps / self._length) * self._length
        if self._needs_priming and self._held >= min(PRIMING_STEPS, self._ppo.buffer_size):
            # Otherwise the whole first update would learn from inputs of an unknown scale.
            self.network.normalizer.update(Experience(self._trajectories, 1).observations)
            self._publish(self._current_arrays())

    @property
    def ready(self) -> bool:
        """Tell whether the buffer has passed `buffer_size`."""
        return self._held > self._ppo.buffer_size

    def take(self) -> list[Trajectory]:
        """Empty the buffer, for an update."""
        taken, self._trajectories, self._held = self._trajectories, [], 0
        return taken

    def compile(self) -> None:
        """Compile the update ahead of time. It changes nothing."""
        with tf.device(self._device):
            self._descent.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated | None:
        """Learn from a buffer. If that yields a non-finite value, undo it and return None."""
        experience = Experience(trajectories, self._length)
        with tf.device(self._device), np.errstate(all="ignore"):
            report = self._learn(experience, step)
            self.network.normalizer.update(experience.observations)
        arrays = self._current_arrays()
        if all(np.isfinite(array).all() for array in arrays.values()):
            self._failures = 0
            self._publish(arrays)
            return report
        self._assign(self.arrays)
        self._failures += 1
        problem = f"The update of {self._behavior!r} at step {step} gave NaN or infinite values"
        if self._failures == FAILURES_IN_A_ROW:
            raise GameError(
                f"{problem}, the {FAILURES_IN_A_ROW}th in a row. Lower the learning rate or the "
                "size of the rewards, or set normalize, then resume."
            )
        logger.warning("%s, and was rolled back.", problem)
        return None

    def _learn(self, experience: Experience, step: int) -> Updated:
        signal = self._settings.reward_signals.extrinsic or RewardSignalSettings()
        rewards = signal.strength * self._scaled_rewards(experience, signal.gamma)
        values, next_values, critic_memory = self._replay.appraise(experience)
        advantages = generalized_advantages(
            rewards, values, next_values, experience.last, signal.gamma, self._ppo.lambd
        ).astype(np.float32)
        returns = values + advantages
        log_probs, weights = self._anchor(experience)
        standardized = (advantages - advantages.mean()) / (advantages.std() + 1e-10)
        targets = Targets(log_probs, standardized[:, None] * weights, returns, real=None)

        rates = scheduled_rates(self._ppo, step / self._settings.max_steps)
        losses = self._run_epochs(experience, targets, critic_memory, rates)
        gradients = self._descent.gradients()
        scalars = dict(zip(LOSS_TAGS, losses.tolist(), strict=True)) | {
            "Policy/Learning Rate": rates.learning_rate,
            "Policy/Beta": rates.beta,
            "Policy/Epsilon": rates.epsilon,
            "Policy/Extrinsic Value Estimate": float(values.mean()),
            "Policy/Explained Variance": explained_variance(values, returns),
            "Policy/Gradient Norm": math.hypot(*map(np.linalg.norm, gradients.values())),
            "Policy/Lag": float(self.snapshot.version - experience.versions.mean()),
        }
        sample = experience.observed(np.linspace(0, len(values) - 1, 8, dtype=int))
        sensors = enumerate(self.network.spec.observations)
        return Updated(
            self._behavior,
            step,
            scalars,
            weights={name: variable.numpy() for name, variable in self.network.trainable.items()},
            gradients=gradients,
            continuous_actions=experience.continuous,
            discrete_actions=experience.discrete,
            advantages=advantages,
            values=values,
            returns=returns,
            images={s.name or f"sensor_{i}": sample[i] for i, s in sensors if s.kind == "image"},
        )

    def _scaled_rewards(self, experience: Experience, gamma: float) -> Array:
        if not self._ppo.normalize_rewards:
            return experience.rewards
        returns = discounted_sums(experience.rewards, gamma, experience.last)
        self._return_moments = merge_moments(self._return_moments, returns[:, None])
        scaled: Array = experience.rewards / np.sqrt(self._return_moments[2])
        return scaled

    def _anchor(self, experience: Experience) -> tuple[Array, Array]:
        """Give the log-probabilities to stay close to, and a weight for each action.

        When the game plays on through updates, part of the buffer is from an older policy.
        The clip is then centered on the current one, and the gap is made up by importance
        weights (Hilton et al., 2022, "Batch size-invariance for policy optimization").
        """
        acted = experience.log_probs
        anchor = self._replay.log_probs(experience) if self._settings.threaded else acted
        if self._ppo.joint_ratio:
            acted, anchor = acted.sum(1, keepdims=True), anchor.sum(1, keepdims=True)
        return anchor, np.minimum(np.exp(anchor - acted), np.float32(LARGEST_CORRECTION))

    def _run_epochs(
        self, experience: Experience, targets: Targets, critic_memory: Array, rates: Rates
    ) -> Array:
        """Shuffle sequences into minibatches, descend on them, and return the mean losses."""
        descent, sequences = self._descent, len(experience.steps)
        whole = sequences - sequences % descent.sequences
        epochs = [self._rng.permutation(sequences)[:whole] for _ in range(self._ppo.num_epoch)]
        order = np.reshape(epochs, (-1, descent.sequences))
        sums, taken = np.zeros(len(LOSS_TAGS)), 0
        for start in range(0, len(order), descent.capacity):
            chosen = order[start : start + descent.capacity]
            padded = np.resize(chosen, (descent.capacity, descent.sequences))
            result = descent(
                _gather(experience, targets, critic_memory, padded), len(chosen), rates
            )
            sums, taken = sums + result.sums, taken + result.steps
            if result.halted:
                break
        return sums / taken

    def _current_arrays(self) -> dict[str, Array]:
        return (
            self.network.arrays()
            | self._descent.optimizer.arrays()
            | {"returns": self._return_moments}
        )

    def _assign(self, arrays: Mapping[str, Array]) -> None:
        self.network.assign(arrays)
        self._descent.optimizer.assign(arrays)
        self._return_moments = arrays["returns"]

    def _publish(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self._needs_priming = self.network.normalizer.is_blank
        variables = self.network.policy_variables
        policy = {n: arrays[n] if n in arrays else v.numpy() for n, v in variables.items()}
        self.snapshot = Snapshot(self.snapshot.version + 1, self.snapshot.graph, policy)


def _leave_a_core_to_the_game() -> None:
    """Keep small updates from crowding out the game. Only a process's first brain can choose."""
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(max((os.cpu_count() or 1) - 1, 1))


def _gather(
    experience: Experience, targets: Targets, critic_memory: Array, sequences: Array
) -> Minibatch:
    """Build a stack of minibatches from sequence numbers [K, B]."""
    steps = experience.steps[sequences].reshape(len(sequences), -1)
    real = experience.real[sequences].reshape(steps.shape).astype(np.float32)
    masks, continuous, discrete, log_probs, advantages, returns = (
        array.take(steps, axis=0)
        for array in (experience.masks, experience.continuous, experience.discrete, *targets[:3])
    )
    memories = experience.memory[sequences], critic_memory[sequences]
    inputs = Sequences(experience.observed(steps), masks, *memories)
    return Minibatch(inputs, continuous, discrete, Targets(log_probs, advantages, returns, real))
