"""The settings of a whole run."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from trainers.errors import SettingsError
from trainers.plugins import StatsWriterPlugin
from trainers.settings.base import (
    OURS,
    Float32,
    Int32,
    Integer,
    PathText,
    PluginSections,
    Section,
    Text,
)
from trainers.settings.behavior import BehaviorSettings, Success
from trainers.settings.parameters import EVERY_BEHAVIOR, Parameter, ParameterValue
from trainers.settings.validation import invalid_settings


def _utf8(text: str) -> str:
    if text != text.encode(errors="replace").decode():
        raise ValueError("must be UTF-8 text, since it is written into every model")
    return text


def _ray_address(text: str) -> str:
    match = re.fullmatch(r"auto|local|(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", text)
    if not match or int(match[1] or 0) > 65535:
        raise ValueError("must be the head node's HOST:PORT, as `ray start` prints it, or auto")
    return text


class EnvSettings(Section):
    """Which game to start, and how many copies."""

    env_path: PathText | None = None
    env_args: tuple[Text, ...] | None = None
    base_port: Annotated[Integer, Field(ge=0, le=65535)] = 5005
    editor_port: Annotated[Integer, OURS, Field(ge=1, le=65535)] = 5004
    num_envs: Annotated[Integer, Field(ge=1, le=4096)] = 1
    num_areas: Annotated[Integer, Field(ge=1, lt=2**31)] = 1
    timeout_wait: Annotated[float, Field(gt=0)] = 60.0
    seed: Annotated[Integer, Field(ge=-1, lt=2**31)] = -1
    max_lifetime_restarts: Integer = 10
    restarts_rate_limit_n: Integer = 1
    restarts_rate_limit_period_s: float = 60.0
    float_image_order: Annotated[Literal["auto", "hwc", "chw"], OURS] = "auto"
    workers: Annotated[Integer, OURS, Field(ge=0, le=1024)] = 0
    ray_address: Annotated[Annotated[Text, AfterValidator(_ray_address)] | None, OURS] = None

    @property
    def collectors(self) -> int:
        """How many processes each run `num_envs` copies: the workers, or else this one."""
        return max(self.workers, 1)

    @property
    def on_cluster(self) -> bool:
        """Whether `ray_address` names a Ray that is not ours to start."""
        return self.ray_address not in (None, "local")


class EngineSettings(Section):
    """Unity's window, quality and clock."""

    width: Int32 = 84
    height: Int32 = 84
    quality_level: Int32 = 5
    time_scale: Float32 = 20.0
    target_frame_rate: Int32 = -1
    capture_frame_rate: Int32 = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSettings(Section):
    """Where the run lives, what it starts from, and how long it may take."""

    run_id: Annotated[Text, AfterValidator(_utf8)] = "ppo"
    results_dir: PathText = "results"
    resume: bool = False
    force: bool = False
    initialize_from: Text | None = None
    inference: bool = False
    checkpoint_seconds: Annotated[float, OURS, Field(gt=0)] = 600.0
    max_seconds: Annotated[float | None, OURS, Field(gt=0)] = None
    lesson: Annotated[Integer | None, OURS, Field(ge=0)] = None
    # The lesson that each parameter starts in, unless `lesson` is given.
    lessons: Annotated[dict[str, Annotated[Integer, Field(ge=0)]], OURS] = Field(
        default_factory=dict
    )
    models: Annotated[dict[str, PathText], OURS] = Field(default_factory=dict)
    comment: Annotated[Text | None, OURS] = None
    require_clean: Annotated[bool, OURS] = False


class EvaluationSettings(Section):
    """Deterministic episodes on a second copy of the game, in the curriculum's last lessons."""

    interval: Annotated[Integer, Field(ge=1)] = 20_000  # in a behavior's steps
    episodes: Annotated[Integer, Field(ge=1, le=100_000)] = 20
    environment_parameters: dict[str, ParameterValue] = Field(default_factory=dict)


class TorchSettings(Section):
    """The device for updates, under its ML-Agents name."""

    lenient = True

    device: Text | None = None


class StatsWriters(PluginSections):
    """The statistics writers that get each summary, by name, with their settings."""

    plugin = StatsWriterPlugin


class RunSettings(Section):
    """A config file, its curricula and the flags, resolved."""

    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, BehaviorSettings] = Field(default_factory=dict)
    environment_parameters: dict[str, Parameter] = Field(default_factory=dict)
    evaluation: EvaluationSettings | None = None
    env_settings: EnvSettings = EnvSettings()
    engine_settings: EngineSettings = EngineSettings()
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = TorchSettings()
    stats_writers: StatsWriters = StatsWriters()
    console_columns: Annotated[tuple[Text, ...], OURS] = ()
    debug: bool = False

    def changed(self, section: str, **values: object) -> "RunSettings":
        """Copy the settings with other values, which are not checked, in one section."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def fallback(self) -> BehaviorSettings | None:
        """What a behavior with no section trains with. A config with no sections suits any."""
        return self.default_settings or (None if self.behaviors else BehaviorSettings())

    def section_for(self, name: str) -> BehaviorSettings | None:
        """Return a behavior's own section, or else the default one."""
        return self.behaviors.get(name, self.default_settings)

    def section_or_fallback(self, name: str) -> BehaviorSettings | None:
        """Return what a behavior would train with, unchecked, even if there are no sections."""
        return self.behaviors.get(name, self.fallback)

    def success_for(self, name: str) -> Success | None:
        """Return a behavior's `success`, or for `EVERY_BEHAVIOR` the only one that any has."""
        every = [*self.behaviors.values(), self.default_settings]
        sections = every if name == EVERY_BEHAVIOR else [self.section_for(name)]
        aims = {each.success for each in sections if each and each.success}
        if len(aims) > 1:
            raise SettingsError(
                "The behaviors differ in success, so each range needs a behavior or a statistic."
            )
        return aims.pop() if aims else None

    def uses_self_play(self, name: str) -> bool:
        """Return whether a behavior has `self_play`, so that its reward does not show its skill."""
        behavior = self.section_for(name)
        return bool(behavior and behavior.self_play)

    def for_behavior(self, name: str, seen: Collection[str] = ()) -> BehaviorSettings:
        """Return the settings that a behavior trains with; `seen` names the game's others.

        Raises `SettingsError` if it has none, or if they cannot be trained with.
        """
        behavior = self.section_or_fallback(name)
        if behavior is None:
            raise SettingsError(
                f"The config has no settings for the behavior {name!r}.\n"
                f"  In the game:   {', '.join(map(repr, sorted({name, *seen})))}\n"
                f"  In the config: {', '.join(map(repr, self.behaviors))}\n"
                "Add a section with that name, or default_settings."
            )
        if found := invalid_settings(behavior):
            section = "its settings" if name in self.behaviors else "default_settings"
            lines = (f"\n  {'.'.join(path)}: {reason}" for path, reason in found)
            raise SettingsError(f"{name!r} cannot train with {section}:{''.join(lines)}")
        return behavior
