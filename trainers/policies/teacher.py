"""A finished model that another network learns from: it plays, and it labels steps."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from trainers.policies.model import NOISE_INPUT, ModelPolicy
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, FloatArray

PHASE, TEACHER = "warm_start/phase", "warm_start/model"  # among a behavior's arrays


class Phase(IntEnum):
    """How far a network has come in taking over from a model."""

    DISTILLING = 0
    WARMING_UP = 1  # its critic
    DONE = 2


class ImportedModel(NamedTuple):
    """A model to take over from."""

    content: bytes
    arrays: Mapping[str, Array] | None  # its weights, as far as they can be read; None on a resume
    spec: BehaviorSpec | None = None  # of the game that it was made for, if that may have grown


def is_distilling(arrays: Mapping[str, Array]) -> bool:
    """Return whether the network with these arrays has yet to take over from its teacher."""
    return PHASE in arrays and bool(arrays[PHASE][0] == Phase.DISTILLING)


def distilled_model(arrays: Mapping[str, Array]) -> bytes | None:
    """Return the imported model that stands in for a saved network which is still distilling."""
    return arrays[TEACHER].tobytes() if is_distilling(arrays) else None


class Labels(NamedTuple):
    """A model's answer for N steps. Continuous actions are as the game gets them."""

    mode: FloatArray  # [N, continuous], with no noise
    one_sigma: FloatArray  # [N, continuous], a deviation from the mode, towards 0 to avoid clipping
    probabilities: FloatArray  # [N, choices]
    memory: FloatArray  # [N, M], for the next step


class Teacher(ModelPolicy):
    """A model whose graph is opened up, to show the distributions that it samples from."""

    version = -2  # by which its steps are told from those of the network's snapshots

    def __init__(
        self,
        content: bytes,
        actions: ActionSpec,
        *,
        deterministic: bool = False,
        seed: int | Sequence[int] = 0,
    ) -> None:
        self.original = content
        model = onnx.load_from_string(content)
        graph = model.graph
        self._logits = [node.input[0] for node in graph.node if node.op_type == "Multinomial"]
        graph.output.extend(map(helper.make_empty_tensor_value_info, self._logits))
        noises = [node for node in graph.node if node.op_type == "RandomNormalLike"]
        if len(noises) == 1 and all(value.name != NOISE_INPUT for value in graph.input):
            noises[0].CopyFrom(helper.make_node("Identity", [NOISE_INPUT], noises[0].output))
            shape = "batch", actions.continuous
            graph.input.append(helper.make_tensor_value_info(NOISE_INPUT, TensorProto.FLOAT, shape))
        opened = model.SerializeToString()
        super().__init__(Path(), deterministic=deterministic, seed=seed, content=opened)
        self._reopen = partial(Teacher, content, actions, deterministic=deterministic)

    def labels(self, observations: Sequence[Array], masks: BoolArray, memory: FloatArray) -> Labels:
        """Return the distributions. A model that does not sample is sure of its choice."""
        zeros = np.zeros((len(masks), self.actions.continuous), np.float32)
        found = self._run([*self._outputs, *self._logits], observations, masks, memory, zeros)
        mode = one_sigma = found.get("continuous_actions", zeros)
        if self.actions.continuous:
            towards_zero = np.where(mode > 0, -1, 1).astype(np.float32)
            deviated = self._run(["continuous_actions"], observations, masks, memory, towards_zero)
            one_sigma = deviated["continuous_actions"]
        sizes = self.actions.branches
        if tuple(found[name].shape[-1] for name in self._logits) == sizes:
            weights = [np.exp(found[n] - found[n].max(1, keepdims=True)) for n in self._logits]
        else:
            chosen = found["discrete_actions"].astype(np.intp).T
            weights = [np.eye(size)[each] for size, each in zip(sizes, chosen, strict=True)]
        shares = np.hstack([zeros[:, :0], *(each / each.sum(1, keepdims=True) for each in weights)])
        memory = found["recurrent_out"][:, 0] if self.memory_size else zeros[:, :0]
        return Labels(mode, one_sigma, shares.astype(np.float32), memory)
