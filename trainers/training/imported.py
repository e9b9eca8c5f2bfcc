"""Starting a behavior from an `.onnx` file, in the shape of that file's network."""

import logging
from pathlib import Path

from pydantic import ValidationError

from trainers.errors import ModelError
from trainers.networks.export.read_model import read_network
from trainers.policies.model import ModelPolicy
from trainers.policies.teacher import TEACHER, ImportedModel
from trainers.runs.checkpoints import BehaviorState, Json
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.network import NetworkSettings
from trainers.settings.validation import InvalidSetting, invalid_settings
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

SHAPE = "imported_shape"  # in a checkpoint's values, since no config says it
SEQUENCE_LENGTH = 32  # for a model with memory, where the config has none


def import_model(path: Path, behavior: str, spec: BehaviorSpec) -> tuple[ImportedModel, Json]:
    """Read a model that fits a behavior, and the network settings that it shows."""
    model = ModelPolicy(path)
    model.check_fits(behavior, spec)
    shape, arrays = read_network(model.content)
    shown = ", ".join(f"{key} {value}" for key, value in shape.items())
    logger.info("%s starts from %s, which sets %s.", behavior, path, shown)
    return ImportedModel(model.content, arrays), shape


def unfinished_import(saved: BehaviorState) -> ImportedModel | None:
    """Return the model that a saved behavior was still taking over from, if any."""
    return ImportedModel(saved.arrays[TEACHER].tobytes(), None) if TEACHER in saved.arrays else None


def inherited_shape(source: BehaviorState, network: NetworkSettings) -> Json:
    """Return what a run that starts from an imported one keeps: all that its config leaves out."""
    given = {"memory_size" if key == "memory" else key for key in network.given()}
    return {key: value for key, value in source.values.get(SHAPE, {}).items() if key not in given}


def with_shape(behavior: str, settings: BehaviorSettings, shape: Json) -> BehaviorSettings:
    """Give the settings' network a model's shape, whatever the config says."""
    if not shape:
        return settings
    network, own = settings.network_settings, dict(shape)
    length = min(SEQUENCE_LENGTH, settings.hyperparameters.batch_size)
    memory = dict(network.memory or {"sequence_length": length})
    if (size := own.pop("memory_size", None)) is not None:
        own["memory"] = memory | {"memory_size": size} if size else None
    if "vis_encode_type" in own:
        own["encoder_settings"] = None
    try:
        shaped = NetworkSettings.model_validate(network.given() | own)
        settings = settings.model_copy(update={"network_settings": shaped})
        problems = invalid_settings(settings)
    except ValidationError as error:
        problems = [
            InvalidSetting(tuple(map(str, each["loc"])), each["msg"]) for each in error.errors()
        ]
    if problems:
        lines = "".join(f"\n  {'.'.join(path)}: {reason}" for path, reason in problems)
        raise ModelError(f"{behavior!r} cannot train with its model's network:{lines}")
    return settings
