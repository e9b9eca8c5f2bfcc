"""The settings of one brain."""

from typing import Literal

from pydantic import Field

from trainers.settings.base import Section

Schedule = Literal["linear", "constant"]


class MemorySettings(Section):
    """The recurrent state encoder: an LSTM of `memory_size / 2` units."""

    sequence_length: int = 64
    memory_size: int = 128


class NetworkSettings(Section):
    """The shape of the policy and critic networks."""

    normalize: bool = False
    hidden_units: int | tuple[int, ...] = 128
    num_layers: int = 2
    activation: Literal["swish", "relu", "leaky_relu", "tanh"] = "swish"
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = (
        "simple"
    )
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    initial_log_sigma: float = 0.0
    scale_actions: bool = True

    @property
    def widths(self) -> tuple[int, ...]:
        """Give the width of each dense layer. As in ML-Agents, 0 layers still builds one."""
        if isinstance(self.hidden_units, tuple):
            return self.hidden_units
        return (self.hidden_units,) * max(self.num_layers, 1)


class PPOHyperparameters(Section):
    """PPO's hyperparameters. Those after `shared_critic` are not in ML-Agents."""

    batch_size: int = 1024
    buffer_size: int = 10240
    learning_rate: float = 3e-4
    beta: float = 5e-3
    epsilon: float = 0.2
    lambd: float = 0.95
    num_epoch: int = 3
    learning_rate_schedule: Schedule = "linear"
    beta_schedule: Schedule = "linear"
    epsilon_schedule: Schedule = "linear"
    shared_critic: bool = False
    joint_ratio: bool = False
    max_grad_norm: float | None = None
    normalize_rewards: bool = False
    target_kl: float | None = None


class RewardSignalSettings(Section):
    """The discount and weight of one source of reward."""

    gamma: float = 0.99
    strength: float = 1.0


class RewardSignals(Section):
    """The sources of reward that a brain learns from."""

    extrinsic: RewardSignalSettings | None = None


class BehaviorSettings(Section):
    """Everything that one brain's trainer needs."""

    trainer_type: Literal["ppo", "sac", "poca"] = "ppo"
    hyperparameters: PPOHyperparameters = Field(default_factory=PPOHyperparameters)
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)
    reward_signals: RewardSignals = RewardSignals(extrinsic=RewardSignalSettings())
    init_path: str | None = None
    keep_checkpoints: int = 5
    checkpoint_interval: int = 500_000
    max_steps: int = 500_000
    time_horizon: int = 64
    summary_freq: int = 50_000
    threaded: bool = False
    step_unit: Literal["decisions", "exchanges"] = "decisions"
