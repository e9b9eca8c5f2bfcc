"""Drawing a scene, in its own coordinates."""

import numpy as np
from PIL import Image, ImageDraw

from trainers.specs import Array

WIDTH = 320  # pixels
BACKGROUND, SOLID, AGENT, OTHER = "#f4f4f0", "#70757a", "#0059a0", "#d55e00"
GOAL = "#009e73"


class Canvas:
    """A picture of the rectangle between two corners. Points are complex numbers, with y upward."""

    def __init__(self, low: complex, high: complex) -> None:
        self._corner, self._scale = complex(low.real, high.imag), WIDTH / (high - low).real
        self._image = Image.new("RGB", (WIDTH, round((high - low).imag * self._scale)), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)

    @property
    def pixels(self) -> Array:
        """The picture [H, W, 3]."""
        return np.asarray(self._image)

    def disc(self, center: complex, radius: float, color: str) -> None:
        """Fill a circle."""
        self._draw.circle(self._place(center), radius * self._scale, color)

    def line(self, *points: complex, width: float, color: str = SOLID) -> None:
        """Join points with a thick line."""
        pixels = max(round(width * self._scale), 1)
        self._draw.line([*map(self._place, points)], color, pixels, joint="curve")

    def _place(self, point: complex) -> tuple[float, float]:
        offset = (point - self._corner) * self._scale
        return offset.real, -offset.imag
