"""Arrays, pictures, text, networks and updates as TensorBoard's messages."""

import io
import re
import textwrap
import wave
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from trainers.events import Updated
from trainers.settings.dump import flatten
from trainers.specs import Array

Value: TypeAlias = Summary.Value

_BINS = 30  # as many as TensorBoard draws
_REACH = 1.0  # beyond the middle 96% of numbers, as a share of their range
_MOST_ACTIONS, _MOST_NUMBERS = 32, 20_000  # in an update's histograms

_TILE, _GAP, _MOST_FRAMES, _MOST_ROWS = 96, 2, 6, 6  # of a camera's grid
_CELLS, _SIDE, _LEFT, _TOP, _BOTTOM = 48, 288, 64, 12, 36  # of a heat map
# A heat map's counts are stored beside its picture, for a plug-in that TensorBoard does not have.
_HEAT_MAP_PLUGIN, _COUNTS_SUFFIX = "brainyard_heat_map", "/counts"


def scalar(tag: str, value: float) -> Value:
    """Make one point of a curve."""
    return Value(tag=tag, simple_value=value)


def _readable_range(numbers: Array) -> tuple[float, float]:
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
        message.min, message.max = low, high = _readable_range(numbers)
        message.sum, message.sum_squares = numbers.sum(), np.square(numbers).sum()
        bins = _BINS if high > low else 1
        indices = ((numbers.clip(low, high) - low) / ((high - low) or 1.0) * bins).astype(np.intp)
        message.bucket.extend(np.bincount(np.minimum(indices, bins - 1), minlength=bins).tolist())
        message.bucket_limit.extend(np.linspace(low, high, bins + 1)[1:].tolist())
    return Value(tag=tag, histo=message)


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
    return Value(tag=tag, image=message)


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
    return Value(tag=tag, audio=message)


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


def to_picture(pixels: ArrayLike) -> Image.Image:
    """Convert [H, W] or [H, W, 1, 3 or 4]: integers from 0 to 255, or floats from 0 to 1."""
    array = np.asarray(pixels)
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            "An image needs the shape [height, width] or [height, width, 1, 3 or 4]; "
            f"found {list(array.shape)}"
        )
    if not np.issubdtype(array.dtype, np.integer):
        array = np.rint(np.nan_to_num(array).clip(0, 1) * 255)
    array = array.clip(0, 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def camera_grid(frames: Array) -> Image.Image:
    """Lay out frames [F, H, W, C] from left to right, with a row per RGB triple or channel."""
    channels = frames.shape[-1]
    depth = 1 if channels % 3 else 3
    rows = [
        [
            ImageOps.contain(
                to_picture(frame[..., first : first + depth]),
                (_TILE, _TILE),
                Image.Resampling.NEAREST,
            )
            for frame in frames[:_MOST_FRAMES]
        ]
        for first in range(0, channels, depth)[:_MOST_ROWS]
    ]
    width, height = (side + _GAP for side in rows[0][0].size)
    grid = Image.new("RGB", (width * len(rows[0]) - _GAP, height * len(rows) - _GAP), "gray")
    for y, row in enumerate(rows):
        for x, tile in enumerate(row):
            grid.paste(tile, (x * width, y * height))
    return grid


class HeatMap(NamedTuple):
    """Counts of pairs. As in a histogram, far outliers count in the cells at the edge."""

    step: int
    x_edges: Array  # [X + 1]
    y_edges: Array  # [Y + 1]
    counts: Array  # [Y, X], as Matplotlib's `pcolormesh` takes them

    @classmethod
    def of(cls, step: int, x: ArrayLike, y: ArrayLike, *, same_range: bool = False) -> Self:
        """Count the pairs in which both numbers are finite."""
        if np.size(x) != np.size(y):
            raise ValueError(f"A heat map needs pairs; found {np.size(x)} x and {np.size(y)} y")
        pairs = np.array([np.ravel(x), np.ravel(y)], np.float64)
        pairs = pairs[:, np.isfinite(pairs).all(0)]
        ranges = [_readable_range(pairs if same_range else each) for each in pairs]
        x_edges, y_edges = (
            np.linspace(low, high if high > low else low + max(abs(low), 1), _CELLS + 1)
            for low, high in ranges
        )
        across, up = (each.clip(*limits) for each, limits in zip(pairs, ranges, strict=True))
        counts = np.histogram2d(across, up, bins=(x_edges, y_edges))[0]
        return cls(step, x_edges, y_edges, counts.T.astype(np.int32))

    @classmethod
    def read(cls, step: int, value: Value) -> tuple[str, Self] | None:
        """Return the tag and the heat map in one of `summaries`, if it holds counts."""
        if value.metadata.plugin_data.plugin_name != _HEAT_MAP_PLUGIN:
            return None
        arrays = np.load(io.BytesIO(value.tensor.string_val[0]), allow_pickle=False)
        return value.tag.removesuffix(_COUNTS_SUFFIX), cls(step, *arrays.values())

    def summaries(
        self, tag: str, labels: tuple[str, str], *, diagonal: bool = False
    ) -> list[Value]:
        """Make a picture for TensorBoard, and a copy of the counts for `load_curves`."""
        counts, content = Value(tag=tag + _COUNTS_SUFFIX), io.BytesIO()
        np.savez_compressed(content, self.x_edges, self.y_edges, self.counts)
        counts.metadata.plugin_data.plugin_name, counts.tensor.dtype = _HEAT_MAP_PLUGIN, DT_STRING
        counts.tensor.string_val.append(content.getvalue())
        return [image(tag, self._draw(labels, diagonal)), counts]

    def _draw(self, labels: tuple[str, str], diagonal: bool) -> Image.Image:
        density = np.log1p(self.counts[::-1]) / np.log1p(max(self.counts.max(), 1))
        heat = ImageOps.colorize(to_picture(density), black="white", mid="#4fa3c7", white="#12264f")
        right, bottom = _LEFT + _SIDE, _TOP + _SIDE
        picture = Image.new("RGB", (right + _TOP, bottom + _BOTTOM), "white")
        picture.paste(heat.resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (_LEFT, _TOP))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((_LEFT - 1, _TOP - 1, right, bottom), outline="gray")
        if diagonal:
            draw.line((_LEFT, bottom, right, _TOP), fill="#e8833a")
        for position, anchor, label in (
            ((_LEFT, bottom + 6), "la", f"{self.x_edges[0]:.3g}"),
            ((_LEFT + _SIDE // 2, bottom + 16), "ma", labels[0]),
            ((right, bottom + 6), "ra", f"{self.x_edges[-1]:.3g}"),
            ((_LEFT - 6, bottom), "rd", f"{self.y_edges[0]:.3g}"),
            ((_LEFT - 6, _TOP + _SIDE // 2), "rm", labels[1]),
            ((_LEFT - 6, _TOP), "ra", f"{self.y_edges[-1]:.3g}"),
        ):
            draw.text(position, label, fill="black", anchor=anchor)
        return picture


def update_details(update: Updated) -> Iterator[Value]:
    """Describe an update's weights, gradients, actions, advantages, critic and cameras."""
    for name, weights in update.weights.items():
        yield histogram(f"Weights/{name}", _thinned(weights))
    for name, gradients in update.gradients.items():
        yield histogram(f"Gradients/{name}", _thinned(gradients))
    for index, actions in enumerate(update.continuous_actions.T[:_MOST_ACTIONS]):
        yield histogram(f"Actions/Continuous {index}", actions)
    for index, actions in enumerate(update.discrete_actions.T[:_MOST_ACTIONS]):
        yield histogram(f"Actions/Branch {index}", actions)
    yield histogram("Policy/Advantages", update.advantages)
    critic = HeatMap.of(update.step, update.returns, update.values, same_range=True)
    labels = "return", "predicted"  # a perfect critic is the diagonal
    yield from critic.summaries("Policy/Value Against Return", labels, diagonal=True)
    for sensor, frames in update.images.items():
        if frames.size:
            yield image(f"Cameras/{sensor}", camera_grid(frames))


def _thinned(array: Array) -> Array:
    """Sample a large layer, whose histogram looks the same from a part of it."""
    if array.size <= _MOST_NUMBERS:
        return array
    return array.ravel()[np.random.default_rng(0).integers(array.size, size=_MOST_NUMBERS)]
