"""The pictures in TensorBoard's Images tab."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps

from trainers.specs import Array, FloatArray

_TILE, _GAP, _MOST_FRAMES, _MOST_ROWS = 96, 2, 6, 6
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


def value_heat_map(values: FloatArray, returns: FloatArray) -> Image.Image:
    """Plot the density of predicted values against returns. A perfect critic is the diagonal."""
    pairs = np.stack([values, returns]).astype(np.float64)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    low, high = (pairs.min(), pairs.max()) if pairs.size else (0.0, 1.0)
    row, column = ((pairs - low) / ((high - low) or 1.0) * (_CELLS - 1)).round().astype(np.intp)
    counts = np.bincount(row * _CELLS + column, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    density = np.log1p(counts[::-1]) / np.log1p(max(counts.max(), 1))
    heat = ImageOps.colorize(to_picture(density), black="white", mid="#4fa3c7", white="#12264f")

    right, bottom = _LEFT + _SIDE, _TOP + _SIDE
    picture = Image.new("RGB", (right + _TOP, bottom + _BOTTOM), "white")
    picture.paste(heat.resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (_LEFT, _TOP))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((_LEFT - 1, _TOP - 1, right, bottom), outline="gray")
    draw.line((_LEFT, bottom, right, _TOP), fill="#e8833a")
    for position, anchor, label in (
        ((_LEFT, bottom + 6), "la", f"{low:.3g}"),
        ((_LEFT + _SIDE // 2, bottom + 16), "ma", "return"),
        ((right, bottom + 6), "ra", f"{high:.3g}"),
        ((_LEFT - 6, bottom), "rd", f"{low:.3g}"),
        ((_LEFT - 6, _TOP + _SIDE // 2), "rm", "predicted"),
        ((_LEFT - 6, _TOP), "ra", f"{high:.3g}"),
    ):
        draw.text(position, label, fill="black", anchor=anchor)
    return picture
