"""What `auto` measures of exploration: reward events, entropy, and the novelty of observations."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import OpenEpisodes, RolloutBatch, Transitions
from trainers.algorithms.returns import discounted_sums
from trainers.algorithms.rewards.rnd import RND
from trainers.networks.normalizer import deviations
from trainers.networks.policy_network import PolicyNetwork
from trainers.networks.transfer import LOG_SIGMA
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import RewardSignals
from trainers.specs import Array

LARGEST_DECAY = 0.98  # with each buffer that has an event
NOVELTY_DISCOUNT = 0.95
NOVELTY_RATE = 7e-4


class RewardEvents:
    """Counts the rewards that tell one way of playing from another.

    One is a reward that differs from the step before. Another is an ending unlike the last
    episode's: with another return, or with its final reward after another number of steps. So a
    constant step cost is no event while every episode runs out of time, and becomes one when an
    episode ends early.
    """

    def __init__(self) -> None:
        self.largest = 0.0  # the largest recent absolute reward; 0 until the first event
        self._open = OpenEpisodes[tuple[float, int, Array]]()  # return, steps and latest reward
        self._last: tuple[float, int] | None = None  # the last episode's return and steps

    def count(self, trajectories: Sequence[Trajectory]) -> int:
        """Count the events in new trajectories."""
        events = sum(map(self._count, trajectories))
        if events:
            sizes = (float(np.abs(each.total_rewards).max()) for each in trajectories)
            self.largest = max(LARGEST_DECAY * self.largest, *sizes)
        return events

    def state_dict(self) -> dict[str, Array]:
        """Return the largest reward."""
        return {"auto/largest_reward": np.array(self.largest)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.largest = float(arrays["auto/largest_reward"])

    def _count(self, trajectory: Trajectory) -> int:
        episode, rewards = trajectory.origin.episode, trajectory.total_rewards
        total, steps, before = self._open.pop(episode, (0.0, 0, rewards[:0]))
        total, steps = total + float(rewards.sum(dtype=np.float64)), steps + len(rewards)
        rewards = np.append(before, rewards)
        if trajectory.ending == "horizon":
            self._open[episode] = total, steps, rewards[-1:]
            return int(np.count_nonzero(np.diff(rewards)))

        (last_total, last_steps), self._last = self._last or (total, steps), (total, steps)
        # An episode's last step may be shorter than the others, and cost less.
        usual = 1.01 * abs(rewards[-2]) if len(rewards) > 1 else 0
        has_bonus = abs(rewards[-1]) > usual
        differs = abs(total - last_total) > usual + 1e-6 * abs(total)
        differs |= has_bonus and abs(steps - last_steps) > 1
        is_event = differs and (has_bonus or trajectory.ending == "terminal" or steps == last_steps)
        return int(np.count_nonzero(np.diff(rewards[:-1]))) + bool(is_event)


def entropy_shares(network: PolicyNetwork, batch: RolloutBatch) -> Array:
    """Return how random each branch's actions were, and then the Gaussians' [G].

    A branch's entropy is a share of that of its allowed choices, if they were all as likely.
    The Gaussians' deviation is a share of their first.
    """
    actions, shares = network.spec.actions, np.empty(0)
    if actions.branches:
        most = np.log(np.maximum(actions.count_allowed(batch.masks), 1)).mean(0)
        entropies = -batch.log_probs[:, actions.continuous :].mean(0)
        shares = np.divide(entropies, most, out=np.ones(len(most)), where=most > 0)
    if actions.continuous:
        log_sigma = network.trainable[LOG_SIGMA].numpy().mean()
        shares = np.append(shares, np.exp(log_sigma - network.settings.initial_log_sigma))
    return shares


class Novelty:
    """Favors actions that lead to observations which an RND model has seen less of.

    It needs no critic: the baseline for what follows a step is the novelty of that step itself.
    """

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        encoder = context.settings.network_settings.vis_encode_type
        small = {"normalize": True, "hidden_units": 64, "vis_encode_type": encoder}
        signals = RewardSignals.model_validate(
            {"rnd": {"learning_rate": NOVELTY_RATE, "network_settings": small}}
        )
        settings = context.settings.model_copy(update={"reward_signals": signals})
        self.model = RND(context._replace(settings=settings, use_xla=False), network)
        self._sensors = len(context.spec.observations)

    def advantages(self, batch: RolloutBatch) -> Array:
        """Return standardized advantages [N]."""
        steps = batch.transitions(self._sensors)
        novelty = self.model.rewards(_of_every_observation(steps))
        # An episode's last observation is rare in any case, which is no reason to end it.
        gains = np.where(steps.ended, 0, novelty[steps.next_rows] - novelty[steps.rows])
        order, last = batch.by_episode
        advantages = np.empty(len(gains))
        advantages[order] = discounted_sums(gains[order], NOVELTY_DISCOUNT, last)
        advantages /= deviations(advantages.var())
        return advantages

    def learn(self, batch: RolloutBatch, minibatches: Array) -> None:
        """Take a step on each row of step numbers [K, B]."""
        self.model.learn(batch.transitions(self._sensors), minibatches)


def _of_every_observation(steps: Transitions) -> Transitions:
    rows = np.arange(len(steps.observations[0]))
    return steps._replace(rows=rows, next_rows=rows)
