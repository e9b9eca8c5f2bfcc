"""Inference-only behaviors, from `.onnx` files."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trainers.policies.model import ModelPolicy
from trainers.settings.run import RunSettings


def behavior_seeds(settings: RunSettings, behavior: str, step: int = 0) -> np.random.SeedSequence:
    """Derive a behavior's seeds, which depend neither on the others nor on when it appears."""
    return np.random.SeedSequence([settings.env_settings.seed, zlib.crc32(behavior.encode()), step])


def load_models(settings: RunSettings, saved: Mapping[str, Path]) -> dict[str, ModelPolicy]:
    """Open the saved models and, in their place where both exist, those given with `--model`."""
    given = {name: Path(file) for name, file in settings.checkpoint_settings.models.items()}
    return {name: _open(settings, name, path) for name, path in {**saved, **given}.items()}


def load_opponent(
    settings: RunSettings, opponent: Path | Mapping[str, Path]
) -> ModelPolicy | dict[str, ModelPolicy]:
    """Open the opponent in a match, with noise of its own."""
    if isinstance(opponent, Mapping):
        return {name: _open(settings, name, path, stream=1) for name, path in opponent.items()}
    return _open(settings, next(iter(settings.behaviors), ""), opponent, stream=1)


def _open(settings: RunSettings, behavior: str, path: Path, stream: int = 0) -> ModelPolicy:
    own = settings.section_for(behavior)
    deterministic = own is not None and own.network_settings.deterministic
    seed = int(behavior_seeds(settings, behavior).generate_state(stream + 1)[stream])
    return ModelPolicy(Path(path), deterministic=deterministic, seed=seed)
