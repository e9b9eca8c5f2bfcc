"""The joint distribution of two quantities, as counts and as a picture."""

import io
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING

from trainers.specs import Array
from trainers.summaries import values
from trainers.summaries.pictures import to_picture

PLUGIN = "brainyard_heat_map"  # TensorBoard shows the picture, and passes over these counts
_SUFFIX = "/counts"
_CELLS, _SIDE, _LEFT, _TOP, _BOTTOM = 48, 288, 64, 12, 36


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
