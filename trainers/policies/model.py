"""Acting with a finished `.onnx` file, ours or Unity's, the way that Unity does."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from trainers.envs.base import Actions
from trainers.errors import ModelError
from trainers.policies.entity_layout import transpose_entities, transposed_inputs
from trainers.policies.onnx_file import read_onnx
from trainers.policies.snapshot import (
    Agents,
    Decision,
    PackedPolicy,
    Policy,
    model_inputs,
    open_session,
)
from trainers.settings.paths import typed_path
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray

MODEL_VERSION = 3
NOISE_INPUT = "epsilon"  # Unity's name for an input of standard normal noise


class ModelPolicy:
    """A version 3 Unity model, ready to play.

    `observation_shapes` (by input name, images channels-first), `actions` and `memory_size` say
    what it fits. With `content`, which is trusted, the file is not read and `path` only names it.
    """

    version = 0

    def __init__(
        self,
        path: str | Path,
        *,
        deterministic: bool = False,
        seed: int | Sequence[int] = 0,
        content: bytes | None = None,
    ) -> None:
        self.path = path = typed_path(path)
        self.content = read_onnx(path) if content is None else content
        self._reopen: Callable[..., Policy] = partial(
            ModelPolicy, path, deterministic=deterministic, content=self.content
        )
        model = onnx.load_from_string(self.content)
        self._rng, self._deterministic = np.random.default_rng(seed), deterministic
        self._transposed = transposed_inputs(model)
        _seed_sampling(model, self._rng)
        if deterministic:
            _remove_sampling(model)
        self.graph: bytes = model.SerializeToString()
        try:
            self._session = open_session(self.graph)
            shapes = {value.name: tuple(value.shape[1:]) for value in self._session.get_inputs()}
            names = [value.name for value in self._session.get_outputs()]
            blank = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
            found = dict(zip(names, self._session.run(names, blank), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"{path} is not a Unity model that can be run: {error}") from error

        version = int(found["version_number"].item()) if "version_number" in found else None
        if version != MODEL_VERSION:
            raise ModelError(
                f"{path} has version_number {version}. Only version {MODEL_VERSION} models, "
                "those for com.unity.ml-agents 2.0 and later, can be played."
            )
        self.observation_shapes = {
            n: s for n, s in shapes.items() if n.startswith("obs_") and all(s)
        }
        self.memory_size: int = shapes.get("recurrent_in", (0,))[-1]
        self.actions = ActionSpec(
            int(np.sum(found.get("continuous_action_output_shape", 0))),
            tuple(int(size) for size in np.ravel(found.get("discrete_action_output_shape", []))),
        )
        wanted = ("continuous_actions", "discrete_actions", "recurrent_out")
        self._inputs, self._outputs = list(shapes), [name for name in wanted if name in names]

    def check_fits(self, behavior: str, spec: BehaviorSpec) -> None:
        """Raise `ModelError`, with both sets of shapes, unless this model fits the behavior."""
        sensors = enumerate(spec.observations)
        shapes = {f"obs_{i}": sensor.model_shape for i, sensor in sensors if all(sensor.shape)}
        if (shapes, spec.actions) != (self.observation_shapes, self.actions):
            raise ModelError(
                f"{self.path} does not fit the behavior {behavior!r}.\n"
                f"  The model observes {_listed(self.observation_shapes)} "
                f"and has actions: {self.actions}\n"
                f"  The game sends {_listed(shapes)} "
                f"and expects actions: {spec.actions}"
            )

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        """Choose actions from observations [N, *shape], masks [N, choices] and memory [N, M].

        Images are channels-last, as bytes or as floats from 0 to 1. True in a mask means allowed.
        Entities are one to a row, whichever package the model is for.
        """
        shape = len(masks), self.actions.continuous * (NOISE_INPUT in self._inputs)
        noise = self._rng.standard_normal(shape, np.float32) * (not self._deterministic)
        found = self._run(self._outputs, observations, masks, memory, noise)
        absent = np.empty((len(masks), 0), np.float32)
        continuous = found.get("continuous_actions", absent)
        discrete = found.get("discrete_actions", absent).astype(np.int32)
        memory = found["recurrent_out"][:, 0] if self.memory_size else absent
        return Decision.without_log_probs(Actions(continuous, discrete), memory)

    def pack(self) -> PackedPolicy:
        """Turn the policy into plain data, with a seed drawn from its generator."""
        return _PackedModel(self._reopen, int(self._rng.integers(2**63)))

    def _run(
        self,
        outputs: Sequence[str],
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        noise: FloatArray,
    ) -> dict[str, Array]:
        feed = model_inputs(observations, masks, memory) | {NOISE_INPUT: noise}
        feed |= {name: transpose_entities(feed[name]) for name in self._transposed}
        results = self._session.run(outputs, {name: feed[name] for name in self._inputs})
        return dict(zip(outputs, results, strict=True))


class _PackedModel(NamedTuple):
    open: Callable[..., Policy]  # takes a `seed`
    seed: int

    def unpack(self, stream: int) -> Policy:
        return self.open(seed=(self.seed, stream))


def _listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())


def _seed_sampling(model: onnx.ModelProto, rng: np.random.Generator) -> None:
    for node in model.graph.node:
        seeded = any(attribute.name == "seed" for attribute in node.attribute)
        if node.op_type in ("RandomNormalLike", "Multinomial") and not seeded:
            seed = float(rng.integers(2**24))  # the attribute is a float32
            node.attribute.append(helper.make_attribute("seed", seed))


def _remove_sampling(model: onnx.ModelProto) -> None:
    """Take the likeliest action, even from older models that have no deterministic outputs."""
    for node in model.graph.node:
        if node.op_type == "Multinomial":
            node.CopyFrom(helper.make_node("ArgMax", node.input, node.output, axis=1))
        elif node.op_type == "RandomNormalLike":
            node.CopyFrom(helper.make_node("Sub", [node.input[0]] * 2, node.output))


def behavior_seeds(settings: RunSettings, behavior: str, step: int = 0) -> np.random.SeedSequence:
    """Derive a behavior's seeds, which depend neither on the others nor on when it appears."""
    return np.random.SeedSequence([settings.env_settings.seed, zlib.crc32(behavior.encode()), step])


def load_models(settings: RunSettings, saved: Mapping[str, Path]) -> dict[str, ModelPolicy]:
    """Open the saved models and, in their place where both exist, those given with `--model`."""
    paths: dict[str, str | Path] = {**saved, **settings.checkpoint_settings.models}
    return {name: _open(settings, name, path) for name, path in paths.items()}


def load_opponent(
    settings: RunSettings, opponent: Path | Mapping[str, Path]
) -> ModelPolicy | dict[str, ModelPolicy]:
    """Open the opponent in a match, with noise of its own."""
    if isinstance(opponent, Mapping):
        return {name: _open(settings, name, path, stream=1) for name, path in opponent.items()}
    return _open(settings, next(iter(settings.behaviors), ""), opponent, stream=1)


def _open(settings: RunSettings, behavior: str, path: str | Path, stream: int = 0) -> ModelPolicy:
    own = settings.section_for(behavior)
    deterministic = own is not None and own.network_settings.deterministic
    seed = int(behavior_seeds(settings, behavior).generate_state(stream + 1)[stream])
    return ModelPolicy(path, deterministic=deterministic, seed=seed)
