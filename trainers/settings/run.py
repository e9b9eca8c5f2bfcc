"""The settings of a whole run."""

from typing import Literal

from pydantic import Field

from trainers.settings.base import Section
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import ParameterSettings


class EnvSettings(Section):
    """Which game to start, and how many copies."""

    env_path: str | None = None
    env_args: tuple[str, ...] | None = None
    base_port: int = 5005
    num_envs: int = 1
    num_areas: int = 1
    timeout_wait: float = 60
    seed: int = -1
    max_lifetime_restarts: int = 10
    restarts_rate_limit_n: int = 1
    restarts_rate_limit_period_s: float = 60
    float_image_order: Literal["auto", "hwc", "chw"] = "auto"


class EngineSettings(Section):
    """Unity's window, quality and clock."""

    width: int = 84
    height: int = 84
    quality_level: int = 5
    time_scale: float = 20
    target_frame_rate: int = -1
    capture_frame_rate: int = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSettings(Section):
    """Where the run lives, and what it starts from."""

    run_id: str = "ppo"
    results_dir: str = "results"
    resume: bool = False
    force: bool = False
    initialize_from: str | None = None
    inference: bool = False
    checkpoint_seconds: float = 600
    lesson: int | None = None
    models: dict[str, str] = Field(default_factory=dict)
    comment: str | None = None


class TorchSettings(Section):
    """The device for updates, under its ML-Agents name."""

    device: str | None = None


class RunSettings(Section):
    """A config file, its curricula and the flags, resolved."""

    behaviors: dict[str, BehaviorSettings] = Field(default_factory=dict)
    default_settings: BehaviorSettings | None = None
    environment_parameters: dict[str, ParameterSettings] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: bool = False

    def for_behavior(self, name: str) -> BehaviorSettings:
        """Return the settings that a behavior trains with."""
        return self.behaviors.get(name) or self.default_settings or BehaviorSettings()
