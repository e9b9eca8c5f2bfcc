"""Brainyard's own trainers, reward signals and statistics writers, declared as any plug-in is."""

import re
from collections.abc import Iterator
from typing import Literal, Self

from pydantic import model_validator

from trainers.plugins import RewardSignalPlugin, StatsWriterPlugin, TrainerPlugin
from trainers.settings.auto import choose_off_policy, choose_on_policy
from trainers.settings.base import Section, Text
from trainers.settings.behavior import (
    BehaviorSettings,
    CuriositySettings,
    EnsembleHyperparameters,
    GAILSettings,
    NoHyperparameters,
    OnPolicyHyperparameters,
    PPOHyperparameters,
    RNDSettings,
    SACHyperparameters,
)
from trainers.settings.validation import LIVE_CLONING, InvalidSetting

CLONING_ONLY = "trainers.algorithms.imitation.cloning:CloningOnlyTrainer"


def _check_sac(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    periods = ["steps_per_update"]
    if behavior.signals.keys() - {"extrinsic"}:
        periods.append("reward_signal_steps_per_update")
    for key in periods:
        if getattr(behavior.hyperparameters, key) == 0:
            yield InvalidSetting(("hyperparameters", key), "should be more than 0")
    given = behavior.hyperparameters.given()
    if ratio := given.get("replay_ratio"):
        period = behavior.hyperparameters.batch_size / ratio
        if not behavior.auto or given.get("steps_per_update", period) != period:
            reason = "needs auto, and no other steps_per_update"
            yield InvalidSetting(("hyperparameters", "replay_ratio"), reason)


def _check_auto(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    for key, value in behavior.hyperparameters.given().items():
        if (key, value) != ("auto", True):
            yield InvalidSetting(
                ("hyperparameters", key), "needs a trainer_type of ppo, poca or sac"
            )


def _check_ensemble(behavior: BehaviorSettings) -> Iterator[InvalidSetting]:
    own = behavior.ensemble
    if own.store_size < (least := max(own.steps_per_round, 10 * behavior.horizon)):
        yield InvalidSetting(
            ("hyperparameters", "store_size"),
            f"should hold a round and ten trajectories ({least}), found {own.store_size}",
        )


TRAINERS = {
    "ppo": TrainerPlugin(
        factory="trainers.algorithms.ppo:build_ppo",
        settings=PPOHyperparameters,
        choose=choose_on_policy,
    ),
    "sac": TrainerPlugin(
        factory="trainers.algorithms.sac:build_sac",
        settings=SACHyperparameters,
        on_policy=False,
        squashes_actions=True,
        choose=choose_off_policy,
        check=_check_sac,
    ),
    "poca": TrainerPlugin(
        factory="trainers.algorithms.poca:POCATrainer",
        settings=OnPolicyHyperparameters,
        needs_groupmates=True,
        choose=choose_on_policy,
    ),
    "ensemble": TrainerPlugin(
        factory="trainers.algorithms.ensemble.trainer:EnsembleTrainer",
        settings=EnsembleHyperparameters,
        on_policy=False,
        takes_reward_function=True,
        max_horizon=20,  # its models learn from single steps, so more would only delay a round
        summary_freq=1000,
        exploration="trainers.algorithms.ensemble.exploration:ParameterNoise",
        cannot_use={
            "network_settings.memory": "whose models predict from one observation, with no history",
            "self_play": "whose models would be wrong after each change of opponent",
            "behavioral_cloning": "as it would change a policy that the models chose",
            "reward_signals": "which imagines only the game's own reward",
            "hyperparameters.shared_critic": (
                "which takes back a policy's updates and keeps the critic's"
            ),
        },
        check=_check_ensemble,
    ),
    # It is replaced by one of the first three before anything is built.
    "auto": TrainerPlugin(
        factory="trainers.algorithms.ppo:build_ppo",
        settings=NoHyperparameters,
        choose=choose_on_policy,
        check=_check_auto,
    ),
    # The cloning trainers of old files.
    "offline_bc": TrainerPlugin(factory=CLONING_ONLY, settings=PPOHyperparameters, on_policy=False),
    "online_bc": TrainerPlugin(
        factory=CLONING_ONLY,
        settings=PPOHyperparameters,
        check=lambda _: [InvalidSetting(("trainer_type",), LIVE_CLONING)],
    ),
}

REWARD_SIGNALS = {
    "extrinsic": RewardSignalPlugin(factory="trainers.algorithms.rewards.providers:Extrinsic"),
    "curiosity": RewardSignalPlugin(
        factory="trainers.algorithms.rewards.curiosity:Curiosity",
        settings=CuriositySettings,
        ignore_done=True,
    ),
    "rnd": RewardSignalPlugin(
        factory="trainers.algorithms.rewards.rnd:RND", settings=RNDSettings, ignore_done=True
    ),
    "gail": RewardSignalPlugin(
        factory="trainers.algorithms.rewards.gail:GAIL", settings=GAILSettings
    ),
}


class WandbSettings(Section):
    """Where Weights & Biases puts a run."""

    mode: Literal["offline", "online"] = "offline"
    project: Text = "brainyard"
    entity: Text | None = None


class MLflowSettings(Section):
    """Where MLflow puts a run."""

    tracking_uri: Text | None = None
    experiment: Text = "brainyard"

    @model_validator(mode="after")
    def _refuse_password(self) -> Self:
        """Check the section and not the key, whose message would quote the password."""
        if re.search("://[^/].*@", self.tracking_uri or ""):
            raise ValueError(
                "tracking_uri would put a password in the record. Set MLFLOW_TRACKING_URI instead"
            )
        return self


TRACKERS = {
    "wandb": StatsWriterPlugin(
        factory="trainers.summaries.trackers:WandbTracker", settings=WandbSettings
    ),
    "mlflow": StatsWriterPlugin(
        factory="trainers.summaries.trackers:MLflowTracker", settings=MLflowSettings
    ),
}
