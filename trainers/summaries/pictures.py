"""The pictures in TensorBoard's Images tab."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from trainers.specs import Array

_TILE, _GAP, _MOST_FRAMES, _MOST_ROWS = 96, 2, 6, 6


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
