"""The pictures in TensorBoard's Images tab: cameras, and heat maps of two quantities."""

import io
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING

from trainers.specs import Array
from trainers.summaries import values

_TILE, _GAP, _MOST_FRAMES, _MOST_ROWS = 96, 2, 6, 6

PLUGIN = "brainyard_heat_map"  # TensorBoard shows the picture, and passes over these counts
_SUFFIX = "/counts"
_CELLS, _SIDE, _LEFT, _TOP, _BOTTOM = 48, 288, 64, 12, 36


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
        ranges = [values.readable_range(pairs if same_range else each) for each in pairs]
        x_edges, y_edges = (
            np.linspace(low, high if high > low else low + max(abs(low), 1), _CELLS + 1)
            for low, high in ranges
        )
        across, up = (each.clip(*limits) for each, limits in zip(pairs, ranges, strict=True))
        counts = np.histogram2d(across, up, bins=(x_edges, y_edges))[0]
        return cls(step, x_edges, y_edges, counts.T.astype(np.int32))

    @classmethod
    def read(cls, step: int, value: values.Value) -> tuple[str, Self] | None:
        """Return the tag and the heat map in one of `summaries`, if it holds counts."""
        if value.metadata.plugin_data.plugin_name != PLUGIN:
            return None
        arrays = np.load(io.BytesIO(value.tensor.string_val[0]), allow_pickle=False)
        return value.tag.removesuffix(_SUFFIX), cls(step, *arrays.values())

    def summaries(
        self, tag: str, labels: tuple[str, str], *, diagonal: bool = False
    ) -> list[values.Value]:
        """Make a picture for TensorBoard, and a copy of the counts for `load_curves`."""
        counts, content = Summary.Value(tag=tag + _SUFFIX), io.BytesIO()
        np.savez_compressed(content, self.x_edges, self.y_edges, self.counts)
        counts.metadata.plugin_data.plugin_name, counts.tensor.dtype = PLUGIN, DT_STRING
        counts.tensor.string_val.append(content.getvalue())
        return [values.image(tag, self._draw(labels, diagonal)), counts]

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
