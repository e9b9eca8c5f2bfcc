"""The settings of a network, and the limits on sizes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainers.errors import ModelError, SettingsError
from trainers.plugins import EncoderPlugin
from trainers.settings.base import OURS, Count, Integer, Section, ValidRange, plugin_section

if TYPE_CHECKING:  # checking settings does not wait for NumPy
    from trainers.specs import BehaviorSpec

ENCODERS = {
    "simple": EncoderPlugin(factory="trainers.networks.vision:simple", smallest_side=20),
    "nature_cnn": EncoderPlugin(factory="trainers.networks.vision:nature_cnn", smallest_side=36),
    "resnet": EncoderPlugin(factory="trainers.networks.vision:resnet", smallest_side=15),
    "match3": EncoderPlugin(factory="trainers.networks.vision:match3", smallest_side=5),
    "fully_connected": EncoderPlugin(
        factory="trainers.networks.vision:fully_connected", convolves=False
    ),
}

ACTION_SCALE = 3  # with `scale_actions`, a sample is clipped to this size and divided by it
WIDE = 512  # narrower dense layers finish on a CPU before a GPU has been handed the work

# Sizes past these limits would exhaust memory, or take hours to start, so they do not load.
MAX_WIDTH = 8192
MAX_LAYERS = 64
MAX_WEIGHTS = 100_000_000
MAX_BATCH = 1_000_000
MAX_REPEATS = 10_000

Batch = Annotated[Count, Field(le=MAX_BATCH)]
Repeats = Annotated[Count, Field(le=MAX_REPEATS)]
Width = Annotated[Integer, Field(le=MAX_WIDTH)]

_WIDTH = TypeAdapter[int](Width)
_WIDTHS = TypeAdapter[tuple[int, ...]](tuple[Annotated[Width, Field(gt=0)], ...])


def check_weights(widths: Sequence[int], keys: str, networks: int = 1) -> None:
    """Refuse dense layers whose sizes are each within their limit, but too large together."""
    weights = networks * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    if weights > MAX_WEIGHTS:
        raise ValueError(f"{keys} make {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")


class MemorySettings(Section):
    """The network's memory: an LSTM of `memory_size / 2` units."""

    lenient = True

    sequence_length: Repeats = 64
    memory_size: Annotated[Integer, Field(gt=0, le=MAX_WIDTH, multiple_of=2)] = 128


class NetworkSettings(Section):
    """The shape of the policy and critic networks."""

    lenient = True

    normalize: bool = False
    hidden_units: Annotated[int | tuple[int, ...], ValidRange(1)] = 128
    num_layers: Annotated[Integer, ValidRange(0), Field(le=MAX_LAYERS)] = 2
    activation: Annotated[Literal["swish", "relu", "leaky_relu", "tanh"], OURS] = "swish"
    vis_encode_type: str = "simple"
    encoder_settings: Annotated[SerializeAsAny[Section] | None, OURS] = Field(
        default=None, validate_default=True
    )
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    initial_log_sigma: Annotated[float, OURS] = 0.0
    scale_actions: Annotated[bool, OURS] = True
    critic_only: Annotated[tuple[int | str, ...], OURS] = ()

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of each dense layer. As in ML-Agents, 0 layers still builds one."""
        if isinstance(self.hidden_units, tuple):
            return self.hidden_units
        return (self.hidden_units,) * max(self.num_layers, 1)

    @property
    def sequence_length(self) -> int:
        """The steps in a training sequence, which is 1 without memory."""
        return self.memory.sequence_length if self.memory else 1

    def critic_only_indices(self, spec: "BehaviorSpec") -> list[int]:
        """Return the indices of the sensors that the actor ignores."""
        sensors, indices = dict(enumerate(spec.observations)), set()
        for wanted in self.critic_only:
            if not (found := {i for i, sensor in sensors.items() if wanted in (i, sensor.name)}):
                listed = ", ".join(f"{i} ({s.name or s})" for i, s in sensors.items())
                raise SettingsError(
                    f"critic_only names the sensor {wanted!r}, but the sensors are {listed}."
                )
            indices |= found
        if indices and not any(all(s.shape) for i, s in sensors.items() if i not in indices):
            raise SettingsError("critic_only leaves the actor no sensor to observe.")
        return sorted(indices)

    def checked_encoder_settings(self) -> Section:
        """Return `encoder_settings`, importing the plug-in to check them if nothing has yet."""
        name, given = self.vis_encode_type, self.encoder_settings or Section()
        if not given.is_unchecked:
            return given
        with EncoderPlugin.wrap_errors(name, "refuses its encoder_settings"):
            checked: Section = EncoderPlugin.find(name).settings.model_validate(given.model_dump())
        return checked

    def convolves(self, spec: "BehaviorSpec") -> bool:
        """Return whether a network for this behavior has convolutions."""
        has_images = any(sensor.kind == "image" for sensor in spec.observations)
        return has_images and EncoderPlugin.find(self.vis_encode_type).convolves

    def describe(self, spec: "BehaviorSpec") -> dict[str, Any]:
        """Return, for a checkpoint, the settings that give a behavior's weights their meaning."""
        described: dict[str, Any] = {
            "normalize": self.normalize,
            "hidden_units": list(self.widths),
            "activation": self.activation,
            "memory_size": self.memory.memory_size if self.memory else 0,
            "critic_only": self.critic_only_indices(spec),
        }
        if spec.actions.continuous:
            described["scale_actions"] = self.scale_actions
        if any(sensor.kind == "image" for sensor in spec.observations):
            described["vis_encode_type"] = self.vis_encode_type
            described["encoder_settings"] = self.checked_encoder_settings().model_dump(mode="json")
        if any(sensor.is_goal for sensor in spec.observations):
            described["goal_conditioning_type"] = self.goal_conditioning_type
        return described

    @classmethod
    def from_description(cls, described: dict[str, Any]) -> Self:
        """Invert `describe`, to rebuild a model. It never imports a plug-in that a run names."""
        if (encoder := described.get("vis_encode_type", "simple")) not in ENCODERS:
            raise ModelError(
                f"The checkpoint holds no .onnx model, and building one needs the encoder plug-in "
                f"{encoder!r}, which only training imports. With the plug-in available, continue "
                "training it with --resume and, if it has finished, a higher max_steps."
            )
        data = {key: value for key, value in described.items() if key in cls.model_fields}
        if memory_size := described["memory_size"]:
            data["memory"] = {"memory_size": memory_size}
        return cls.model_validate(data)

    @field_validator("vis_encode_type")
    @classmethod
    def _find_the_encoder(cls, name: str) -> str:
        EncoderPlugin.find_if_allowed(name)
        return name

    @field_validator("encoder_settings", mode="plain")
    @classmethod
    def _match_the_encoder(cls, value: object, info: ValidationInfo) -> Section | None:
        name = info.data.get("vis_encode_type")  # None if it is wrong
        if name is not None and name not in ENCODERS:
            return plugin_section(EncoderPlugin, name, {} if value is None else value, info.context)
        if name and value and not isinstance(value, Section):  # a section is an inherited default
            raise ValueError(f"vis_encode_type {name} has no settings")
        return None

    @field_validator("critic_only", mode="before")
    @classmethod
    def _names_or_indices(cls, value: object) -> object:
        listed = isinstance(value, list | tuple) and value
        if listed and not all(isinstance(one, str) or type(one) is int for one in listed):
            raise ValueError("should list sensors by name or by index")
        return value

    @field_validator("hidden_units", mode="before")
    @classmethod
    def _one_width_or_many(cls, value: object) -> int | tuple[int, ...]:
        if not isinstance(value, list | tuple):
            return _WIDTH.validate_python(value)
        if not value:
            raise ValueError("should list at least one width")
        if len(value) > MAX_LAYERS:
            raise ValueError(f"should list at most {MAX_LAYERS} widths")
        return _WIDTHS.validate_python(value)

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        check_weights(self.widths, "hidden_units and num_layers")
        return self
