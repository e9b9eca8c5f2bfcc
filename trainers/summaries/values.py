"""Arrays, pictures, text and networks as TensorBoard's messages."""

import io
import re
import textwrap
import wave
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike
from PIL import Image
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from trainers.settings.dump import flatten
from trainers.specs import Array

Value: TypeAlias = Summary.Value

_BINS = 30  # as many as TensorBoard draws
_REACH = 1.0  # beyond the middle 96% of numbers, as a share of their range


def scalar(tag: str, value: float) -> Value:
    """Make one point of a curve."""
    return Summary.Value(tag=tag, simple_value=value)


def readable_range(numbers: Array) -> tuple[float, float]:
    """Return the range of finite numbers, but for outliers that would squeeze the rest together."""
    if not numbers.size:
        return 0.0, 0.0
    least, low, high, most = np.percentile(numbers, [0, 2, 98, 100], method="nearest").tolist()
    if low == high:  # the outliers are all there is to see
        return least, most
    reach = _REACH * (high - low)
    return max(least, low - reach), min(most, high + reach)


def histogram(tag: str, values: ArrayLike) -> Value:
    """Make a histogram of the finite numbers in an array of any shape.

    Far outliers count in the first and last bins.
    """
    numbers = np.asarray(values, np.float64).ravel()
    numbers = numbers[np.isfinite(numbers)]
    message = HistogramProto(num=numbers.size)
    if numbers.size:
        message.min, message.max = low, high = readable_range(numbers)
        message.sum, message.sum_squares = numbers.sum(), np.square(numbers).sum()
        bins = _BINS if high > low else 1
        indices = ((numbers.clip(low, high) - low) / ((high - low) or 1.0) * bins).astype(np.intp)
        message.bucket.extend(np.bincount(np.minimum(indices, bins - 1), minlength=bins).tolist())
        message.bucket_limit.extend(np.linspace(low, high, bins + 1)[1:].tolist())
    return Summary.Value(tag=tag, histo=message)


def image(tag: str, picture: Image.Image) -> Value:
    """Make a PNG summary."""
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=3)
    message = Summary.Image(
        height=picture.height,
        width=picture.width,
        colorspace=len(picture.getbands()),
        encoded_image_string=png.getvalue(),
    )
    return Summary.Value(tag=tag, image=message)


def audio(tag: str, samples: ArrayLike, sample_rate: int) -> Value:
    """Make a 16-bit WAV summary of samples from -1 to 1, [frames] or [frames, channels]."""
    sound = np.asarray(samples, np.float64)
    channels = sound.shape[1] if sound.ndim == 2 else 1
    if sound.ndim not in (1, 2) or channels not in (1, 2) or sample_rate <= 0:
        raise ValueError(
            f"The sound {tag!r} needs the shape [frames] or [frames, 1 or 2] and a positive "
            f"sample rate; found {list(sound.shape)} at {sample_rate}"
        )
    wav = io.BytesIO()
    with wave.open(wav, "wb") as writer:
        writer.setparams((channels, 2, sample_rate, len(sound), "NONE", ""))
        writer.writeframes((np.nan_to_num(sound).clip(-1, 1) * 32767).astype(np.int16).tobytes())
    message = Summary.Audio(
        sample_rate=sample_rate,
        num_channels=channels,
        length_frames=len(sound),
        encoded_audio_string=wav.getvalue(),
        content_type="audio/wav",
    )
    return Summary.Value(tag=tag, audio=message)


def markdown(tag: str, text: str) -> Value:
    """Make a text summary, which TensorBoard renders as Markdown."""
    return text_pb(tag, text).value[0]


def verbatim(tag: str, text: str) -> Value:
    """Make a text summary that is shown exactly as given."""
    return markdown(tag, textwrap.indent(text, "    "))


def hyperparameters(trial: str, settings: Mapping[str, object]) -> Value:
    """Make one row of the HParams table from nested settings."""
    row = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in flatten(settings)
        if value is not None
    }
    return hparams_pb(row, trial_id=trial).value[0]


def graph_def(model: bytes) -> bytes:
    """Convert the model's structure and the shapes that it states, leaving the weights out."""
    graph = onnx.load_model_from_string(model).graph
    result = GraphDef()
    names: set[str] = set()
    sources: dict[str, str] = {}  # from each tensor to the node and output that make it

    def add(name: str, op: str, inputs: Iterable[str], shape: Iterable[int] | None = None) -> str:
        name = re.sub(r"[^\w./-]", "_", name).strip("/") or op
        if name in names:
            name = f"{name}_{len(names)}"
        names.add(name)
        node = result.node.add(name=name, op=op, input=[sources[x] for x in inputs if x in sources])
        if shape is not None:
            stated = node.attr["_output_shapes"].list.shape.add()
            for size in shape:
                stated.dim.add(size=size)
        return name

    for tensor in graph.initializer:
        sources[tensor.name] = add(tensor.name, "Const", (), tensor.dims)
    for value in graph.input:
        if value.name not in sources:
            sources[value.name] = add(value.name, "Placeholder", (), _shape(value))
    for node in graph.node:
        name = add(node.name, node.op_type, node.input)
        sources |= {output: f"{name}:{index}" for index, output in enumerate(node.output) if output}
    for value in graph.output:
        add(value.name, "Output", [value.name], _shape(value))
    return bytes(result.SerializeToString())


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
