"""A behavior's reward signals, as one table with a column for each."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from trainers.algorithms.base import Stateful, TrainerContext
from trainers.algorithms.batch import OpenEpisodes, RolloutBatch, Transitions
from trainers.networks.policy_network import PolicyNetwork
from trainers.plugins import RewardSignalPlugin
from trainers.specs import Array


class RewardProvider(Stateful, Protocol):
    """A reward signal, built from a `TrainerContext` and the policy's network.

    A plug-in needs only `rewards`.
    """

    def rewards(self, transitions: Transitions) -> Array:
        """Return each transition's reward [N], before `strength`."""

    def learn(self, transitions: Transitions, batches: Array) -> Mapping[str, float]:
        """Take a step on each row of transition numbers [K, B]. Return means by tag."""


class Extrinsic:
    """The game's own reward, group reward included."""

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        pass

    def rewards(self, transitions: Transitions) -> Array:
        """Return each transition's reward [N]."""
        return transitions.rewards


class _PluginProvider:
    """Fills in the methods that a user's reward signal leaves out, and names it when it fails."""

    def __init__(self, name: str, provider: Any) -> None:
        self._name, self._provider, self._prefix = name, provider, f"{name}/"

    def rewards(self, transitions: Transitions) -> Array:
        with RewardSignalPlugin.wrap_errors(self._name):
            rewards = np.asarray(self._provider.rewards(transitions), np.float32)
            if rewards.shape != (wanted := transitions.rows.shape):
                raise ValueError(f"rewards should have the shape {wanted}, found {rewards.shape}")
        return rewards

    def learn(self, transitions: Transitions, batches: Array) -> Mapping[str, float]:
        return self._optional("learn", transitions, batches)

    def state_dict(self) -> dict[str, Array]:
        state = self._optional("state_dict")
        return {self._prefix + key: np.array(array) for key, array in state.items()}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        own = [key for key in arrays if key.startswith(self._prefix)]
        state = {key.removeprefix(self._prefix): arrays[key].copy() for key in own}
        self._optional("load_state_dict", state)

    def _optional(self, method: str, *arguments: object) -> dict[str, Any]:
        with RewardSignalPlugin.wrap_errors(self._name):
            function = getattr(self._provider, method, None)
            return dict((function and function(*arguments)) or {})


class RewardProviders:
    """The S signals that have any strength. `gammas`, `strengths` and `ignore_done` are [S]."""

    def __init__(self, context: TrainerContext, network: PolicyNetwork) -> None:
        signals = context.settings.signals
        self.names = list(signals)
        self.gammas = np.array([signal.gamma for signal in signals.values()])
        self.strengths = np.array([signal.strength for signal in signals.values()], np.float32)
        self.ignore_done = np.array([RewardSignalPlugin.find(name).ignore_done for name in signals])
        self._providers: dict[str, RewardProvider] = {}
        for name, own in signals.items():
            provider = RewardSignalPlugin.build(name, context._replace(signal=own), network)
            is_built_in = name in RewardSignalPlugin.built_ins()
            self._providers[name] = provider if is_built_in else _PluginProvider(name, provider)
        # Those with state of their own, which learn beside the policy.
        self.models = {name: p for name, p in self._providers.items() if hasattr(p, "learn")}
        self._open = OpenEpisodes[Array]()

    def rewards(self, transitions: Transitions) -> Array:
        """Return the rewards [N, S], times their strengths."""
        columns = [provider.rewards(transitions) for provider in self._providers.values()]
        rewards: Array = np.stack(columns, 1) * self.strengths
        return rewards

    def learn(self, transitions: Transitions, batches: Array) -> dict[str, float]:
        """Train every model on rows of transition numbers [K, B]."""
        learned = (model.learn(transitions, batches) for model in self.models.values())
        return {tag: value for scalars in learned for tag, value in scalars.items()}

    def episode_rewards(self, batch: RolloutBatch, rewards: Array) -> dict[str, float]:
        """Add up the models' rewards over episodes, and return the mean of those that ended."""
        if not self.models:
            return {}
        totals = []
        sums = np.add.reduceat(rewards, np.append(0, batch.last_steps[:-1] + 1))
        for episode, ending, earned in zip(batch.episodes, batch.endings, sums, strict=True):
            total = self._open.pop(episode, 0) + earned
            if ending == "horizon":
                self._open[episode] = total
            else:
                totals.append(total)
        means = self.by_tag("Policy/{} Reward", np.mean(totals, 0)) if totals else {}
        means.pop("Policy/Extrinsic Reward", None)  # the summaries have that from the episodes
        return means

    def by_tag(self, pattern: str, values: Array) -> dict[str, float]:
        """Label a figure [S] for TensorBoard, with each signal's name in place of `{}`."""
        named = zip(self.names, values.tolist(), strict=True)
        return {pattern.format(name.rpartition(":")[2].title()): value for name, value in named}
