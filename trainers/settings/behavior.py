"""The settings of one behavior."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializationInfo,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from trainers.errors import SettingsError
from trainers.plugins import RewardSignalPlugin, TrainerPlugin
from trainers.settings.base import (
    OURS,
    Count,
    Fraction,
    Integer,
    PathText,
    PluginSections,
    Section,
    Text,
    ValidRange,
    Weight,
    plugin_section,
)
from trainers.settings.network import (
    MAX_BATCH,
    MAX_LAYERS,
    MAX_REPEATS,
    MAX_WIDTH,
    Batch,
    NetworkSettings,
    Repeats,
    Width,
    check_weights,
)

Schedule = Literal["linear", "constant"]
Limit = Annotated[float | None, OURS, Field(gt=0)]

CHOSEN_NETWORK = {
    *("normalize", "hidden_units", "num_layers", "activation"),
    *("vis_encode_type", "encoder_settings", "initial_log_sigma", "scale_actions"),
}
"""The network settings that `auto` may choose, or take from saved weights."""
DEFAULT_STEPS = 500_000
"""ML-Agents' default `max_steps`."""
SWITCHED_OFF = {"strength": 0}
"""How a behavior drops a reward signal that it inherits, in words that ML-Agents accepts."""
IN_FULL = "in full"
"""The context for a dump of settings that `auto` has already filled in."""


class Hyperparameters(Section):
    """The hyperparameters that every trainer has. Each trainer's own model extends these."""

    auto: Annotated[bool, OURS] = False  # the trainer chooses what is left out
    batch_size: Batch = 1024
    buffer_size: Count = 10240
    learning_rate: Weight = 3e-4


class NoHyperparameters(Hyperparameters):
    """Those of `trainer_type: auto`. A key would mean different things to different trainers."""

    auto: Annotated[bool, OURS] = True


class OnPolicyHyperparameters(Hyperparameters):
    """POCA's hyperparameters, which PPO has too."""

    critic_learning_rate: Annotated[float | None, OURS, ValidRange(0)] = None
    beta: float = 5e-3
    epsilon: Weight = 0.2
    lambd: Fraction = 0.95
    num_epoch: Repeats = 3
    learning_rate_schedule: Schedule = "linear"
    beta_schedule: Schedule = Field(default_factory=lambda s: s.get("learning_rate_schedule"))
    epsilon_schedule: Schedule = Field(default_factory=lambda s: s.get("learning_rate_schedule"))


class PPOHyperparameters(OnPolicyHyperparameters):
    """PPO's hyperparameters."""

    shared_critic: bool = False
    joint_ratio: Annotated[bool, OURS] = False
    max_grad_norm: Limit = None
    normalize_rewards: Annotated[bool, OURS] = False
    target_kl: Limit = None


class EnsembleHyperparameters(PPOHyperparameters):
    """The model ensemble's hyperparameters. Those that PPO has too apply to imagined steps."""

    batch_size: Batch = 512
    buffer_size: Batch = 4096
    learning_rate: Weight = 1e-3
    learning_rate_schedule: Schedule = "constant"
    normalize_rewards: bool = True

    steps_per_round: Count = 250
    round_growth: Fraction = 0.1
    store_size: Count = 100_000
    validation_share: Annotated[float, ValidRange(0.01, 0.5)] = 0.2
    action_noise: Weight = 0.1
    parameter_noise: Weight = 0.5
    demo_path: PathText | None = None

    num_models: Annotated[Count, Field(le=100)] = 5
    model_hidden_units: Annotated[Count, Field(le=MAX_WIDTH)] = 64
    model_num_layers: Annotated[Count, Field(le=MAX_LAYERS)] = 2
    model_learning_rate: Weight = 3e-3
    model_batch_size: Batch = 64
    model_weight_decay: Weight = 0.0
    model_patience: Count = 250
    model_max_steps: Count = 2000
    model_restart_rounds: Annotated[Integer | None, ValidRange(1)] = None

    policy_optimizer: Literal[
        "ppo", "trpo", "vpg", "bptt", "deterministic_bptt", "svg", "lbfgs"
    ] = "ppo"
    rollout_models: Literal["each_step", "each_rollout", "mean", "spread", "single"] = "each_step"
    rollout_length: Repeats = 20
    rollout_starts: Literal["anywhere", "episode_starts"] = "anywhere"
    max_updates: Count = 40
    stopping_rule: Literal["vote", "mean", "single", "real", "none"] = "vote"
    updates_per_vote: Count = 4
    vote_length: Repeats = 100
    vote_share: Fraction = 0.7
    vote_patience: Count = 3

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        widths = [self.model_hidden_units] * max(self.model_num_layers, 1)
        check_weights(widths, "num_models and their layers", self.num_models)
        return self


class SACHyperparameters(Hyperparameters):
    """SAC's hyperparameters."""

    batch_size: Batch = 128
    buffer_size: Count = 50_000
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: Integer = 0
    tau: Fraction = 0.005
    steps_per_update: Weight = 1.0
    replay_ratio: Limit = None  # under `auto`, which turns it into `steps_per_update`
    save_replay_buffer: bool = False
    init_entcoef: Weight = 1.0
    reward_signal_steps_per_update: Weight = Field(
        default_factory=lambda s: s.get("steps_per_update")
    )


class RewardSignalSettings(Section):
    """The discount and weight of one source of reward."""

    gamma: Fraction = 0.99
    strength: float = 1.0
    network_settings: NetworkSettings = NetworkSettings()


class CuriositySettings(RewardSignalSettings):
    """A reward for prediction error, by the intrinsic curiosity module (ICM)."""

    learning_rate: Weight = 3e-4
    encoding_size: Width | None = None

    @model_validator(mode="before")
    @classmethod
    def _size_the_network(cls, data: object) -> object:
        """Apply the deprecated `encoding_size`, which yields to `network_settings`."""
        if not isinstance(data, dict) or data.get("network_settings") is not None:
            return data
        return data | {"network_settings": {"hidden_units": data.get("encoding_size")}}


class RNDSettings(CuriositySettings):
    """A reward for novelty, by random network distillation."""

    learning_rate: Weight = 1e-4


class GAILSettings(CuriositySettings):
    """A reward for acting like the demonstrations."""

    use_actions: bool = False
    use_vail: bool = False
    demo_path: PathText


class RewardSignals(PluginSections):
    """The sources of reward that a behavior learns from. Any other key names a plug-in."""

    plugin = RewardSignalPlugin

    extrinsic: RewardSignalSettings | None = None
    curiosity: CuriositySettings | None = None
    rnd: RNDSettings | None = None
    gail: GAILSettings | None = None


class SelfPlaySettings(Section):
    """Training against earlier copies of the same behavior."""

    lenient = True

    save_steps: Count = 20_000
    team_change: Count = Field(default_factory=lambda s: 5 * s.get("save_steps", 0))
    swap_steps: Count = 2000
    window: Repeats = 10
    play_against_latest_model_ratio: Fraction = 0.5
    initial_elo: float = 1200.0
    hard_opponents: Annotated[float, OURS, ValidRange(0, 10)] = 0.0


class BehavioralCloningSettings(Section):
    """Copying the actions in demonstrations after each update."""

    lenient = True

    demo_path: PathText
    steps: Annotated[Integer, ValidRange(0)] = 0
    strength: Weight = 1.0
    samples_per_update: Annotated[Integer, ValidRange(0)] = 0
    num_epoch: Annotated[Integer | None, ValidRange(0), Field(le=MAX_REPEATS)] = None
    batch_size: Annotated[Integer | None, ValidRange(0), Field(le=MAX_BATCH)] = None


class Success(Section):
    """The statistic of the game that is a behavior's real aim. A bare name should rise."""

    statistic: Annotated[Text, Field(min_length=1)]
    better: Literal["higher", "lower"] = "higher"

    @property
    def sign(self) -> int:
        """The factor that turns a value into a score, of which more is better, and back."""
        return 1 if self.better == "higher" else -1

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, data: object) -> object:
        return {"statistic": data} if isinstance(data, str) else data


def expand_auto(hyperparameters: object) -> object:
    """Expand `hyperparameters: auto`, which is short for a section with only `auto: true`."""
    is_auto = isinstance(hyperparameters, str) and hyperparameters.strip().lower() == "auto"
    return {"auto": True} if is_auto else hyperparameters


def _summary_freq(trainer_type: str | None) -> int:
    return (TrainerPlugin.find_if_allowed(trainer_type or "ppo") or TrainerPlugin).summary_freq


class BehaviorSettings(Section):
    """Everything that one behavior's trainer needs."""

    trainer_type: Text = "ppo"
    hyperparameters: SerializeAsAny[Hyperparameters] = Field(default={}, validate_default=True)
    network_settings: NetworkSettings = NetworkSettings()
    reward_signals: RewardSignals = RewardSignals(extrinsic=RewardSignalSettings())
    init_path: PathText | None = None
    max_steps: Annotated[Integer | Literal["auto"], ValidRange(1)] = DEFAULT_STEPS
    time_horizon: Count = 64
    summary_freq: Count = Field(default_factory=lambda s: _summary_freq(s.get("trainer_type")))
    keep_checkpoints: Integer = 5
    even_checkpoints: bool = False
    checkpoint_interval: Count = Field(default=500_000, validate_default=True)
    threaded: bool = False
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: BehavioralCloningSettings | None = None
    step_unit: Annotated[Literal["decisions", "exchanges"], OURS] = "decisions"
    success: Annotated[Success | None, OURS] = None
    stop_reward: Annotated[float | None, OURS] = None
    stop_plateau: Annotated[Integer | None, OURS, ValidRange(1)] = None

    @property
    def trainer(self) -> TrainerPlugin:
        """The trainer's declaration, with its traits. This imports a plug-in."""
        return TrainerPlugin.find(self.trainer_type)

    @property
    def auto(self) -> bool:
        """Whether the trainer chooses the hyperparameters that are left out."""
        return bool(getattr(self.hyperparameters, "auto", False))  # a plug-in's may be unchecked

    @property
    def planned_steps(self) -> int:
        """The length that shares of a run refer to, such as a lesson's `progress`."""
        return DEFAULT_STEPS if self.max_steps == "auto" else self.max_steps

    @property
    def signals(self) -> dict[str, RewardSignalSettings]:
        """The reward signals that have any strength, by name."""
        signals = self.reward_signals  # an unchecked plug-in's may have no `strength`
        return {name: each for name, each in signals if each and getattr(each, "strength", 1)}

    @property
    def ppo(self) -> PPOHyperparameters:
        """The hyperparameters of a behavior that trains with PPO."""
        if not isinstance(self.hyperparameters, PPOHyperparameters):
            raise SettingsError(f"A {self.trainer_type} behavior has no PPO hyperparameters.")
        return self.hyperparameters

    @property
    def ensemble(self) -> EnsembleHyperparameters:
        """The hyperparameters of a behavior that trains with a model ensemble."""
        if not isinstance(self.hyperparameters, EnsembleHyperparameters):
            raise SettingsError(f"A {self.trainer_type} behavior has no model ensemble.")
        return self.hyperparameters

    @property
    def horizon(self) -> int:
        """The most steps in a trajectory."""
        return min(self.time_horizon, self.trainer.max_horizon or self.time_horizon)

    def in_decisions(self, factor: int) -> Self:
        """Count steps in decisions, given how many agents decide in one exchange."""
        if self.step_unit == "decisions":
            return self
        scaled: dict[str, object] = {
            key: steps * factor
            for key in ("max_steps", "summary_freq", "checkpoint_interval", "stop_plateau")
            if isinstance(steps := getattr(self, key), int)
        }
        if cloning := self.behavioral_cloning:
            scaled["behavioral_cloning"] = dict(cloning) | {"steps": cloning.steps * factor}
        return self.model_validate(dict(self) | scaled | {"step_unit": "decisions"})

    def drop_unset(self, data: dict[str, Any]) -> dict[str, Any]:
        """Remove from a dump the defaults that, written out, would keep `auto` from choosing."""
        for name in data.keys() & {"hyperparameters", "network_settings"}:
            given = getattr(self, name).model_fields_set
            unset = (data[name].keys() if name == "hyperparameters" else CHOSEN_NETWORK) - given
            data[name] = {key: value for key, value in data[name].items() if key not in unset}
        if (own := self.reward_signals.extrinsic) and "gamma" not in own.model_fields_set:
            data.get("reward_signals", {}).get("extrinsic", {}).pop("gamma", None)
        if self.self_play and "team_change" not in self.self_play.model_fields_set:
            data.get("self_play", {}).pop("team_change", None)
        unset = {"time_horizon", "threaded"} - self.model_fields_set
        return {key: value for key, value in data.items() if key not in unset}

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        data: dict[str, Any] = dump(self)
        return self.drop_unset(data) if self.auto and info.context != IN_FULL else data

    @field_validator("trainer_type")
    @classmethod
    def _find_the_trainer(cls, name: str) -> str:
        TrainerPlugin.find_if_allowed(name)
        return name

    @field_validator("hyperparameters", mode="plain")
    @classmethod
    def _match_the_trainer(cls, value: object, info: ValidationInfo) -> Section:
        if "trainer_type" not in info.data:  # it is wrong, so its keys are not known
            return Hyperparameters()
        return plugin_section(
            TrainerPlugin, info.data["trainer_type"], expand_auto(value), info.context
        )

    @field_validator("max_steps", mode="wrap")
    @classmethod
    def _number_or_auto(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Give one error, where the union would give one for each of its types."""
        try:
            return "auto" if str(value).strip().lower() == "auto" else validate(value)
        except ValidationError:
            raise ValueError("should be a whole number or auto") from None

    @field_validator("checkpoint_interval")
    @classmethod
    def _space_evenly(cls, interval: int, info: ValidationInfo) -> int:
        kept: int = info.data.get("keep_checkpoints", 0)
        limit = info.data.get("max_steps", 0)
        steps: int = DEFAULT_STEPS if limit == "auto" else limit
        return max(steps // kept, 1) if info.data.get("even_checkpoints") and kept > 0 else interval
