"""A brain's reward signals, as one table with a column for each."""

from collections import OrderedDict
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Protocol

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext
from trainers.algorithms.batch import OPEN_EPISODES, RolloutBatch, Transitions
from trainers.networks.policy_network import PolicyNetwork
from trainers.specs import Array

MODELS = {
    "curiosity": "trainers.algorithms.rewards.curiosity:Curiosity",
    "rnd": "trainers.algorithms.rewards.rnd:RND",
    "gail": "trainers.algorithms.rewards.gail:GAIL",
}
IGNORE_DONE = (
    "curiosity",
    "rnd",
)  # or an agent would learn that ending an episode costs it novelty


class RewardProvider(Stateful, Protocol):
    """Makes rewards of its own. It is built from a `TrainerContext` and the policy's network."""

    def rewards(self, transitions: Transitions) -> Array:
        """Give each transition's reward [N], before `strength`."""

    def learn(self, transitions: Transitions, batches: Array) -> Mapping[str, float]:
        """Take a step on each row of transition numbers [K, B]. Return means by tag."""


class RewardProviders:
    """The S signals that have any strength. `gammas`, `strengths` and `ignore_done` are [S]."""

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        signals = context.settings.signals
        self.names = list(signals)
        self.gammas = np.array([signal.gamma for signal in signals.values()])
        self.strengths = np.array([signal.strength for signal in signals.values()], np.float32)
        self.ignore_done = np.isin(self.names, IGNORE_DONE)
        self.models: dict[str, RewardProvider] = {
            name: resolve_name(MODELS[name])(context, network) for name in signals if name in MODELS
        }
        self._open: OrderedDict[int, Array] = OrderedDict()

    def rewards(self, transitions: Transitions) -> Array:
        """Give the rewards [N, S], times their strengths."""
        columns = [
            self.models[name].rewards(transitions) if name in self.models else transitions.rewards
            for name in self.names
        ]
        rewards: Array = np.stack(columns, 1) * self.strengths
        return rewards

    def learn(self, transitions: Transitions, batches: Array) -> dict[str, float]:
        """Train every model on rows of transition numbers [K, B]."""
        learned = (model.learn(transitions, batches) for model in self.models.values())
        return {tag: value for scalars in learned for tag, value in scalars.items()}

    def episode_rewards(self, experience: RolloutBatch, rewards: Array) -> dict[str, float]:
        """Add up the models' rewards over episodes, and give the mean of those that ended."""
        if not self.models:
            return {}
        totals = []
        sums = np.add.reduceat(rewards, np.append(0, experience.last_steps[:-1] + 1))
        for episode, ending, earned in zip(
            experience.episodes, experience.endings, sums, strict=True
        ):
            total = self._open.pop(episode, 0) + earned
            if ending == "horizon":
                self._open[episode] = total
            else:
                totals.append(total)
        while len(self._open) > OPEN_EPISODES:
            self._open.popitem(last=False)
        means = self.by_tag("Policy/{} Reward", np.mean(totals, 0)) if totals else {}
        means.pop("Policy/Extrinsic Reward", None)  # the summaries have that from the episodes
        return means

    def by_tag(self, pattern: str, values: Array) -> dict[str, float]:
        """Label a figure [S] for TensorBoard, with each signal's name in place of `{}`."""
        named = zip(self.names, values.tolist(), strict=True)
        return {pattern.format(name.title()): value for name, value in named}
