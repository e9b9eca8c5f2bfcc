"""Recording a game as a GIF."""

import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from trainers.envs.base import Actions, BehaviorId, Environment, PlayerLost, PlayerStep
from trainers.errors import GameError
from trainers.runs.storage import write_atomically, writing_output
from trainers.settings.parameters import Sampler
from trainers.settings.paths import typed_path
from trainers.specs import Array

logger = logging.getLogger(__name__)

MAX_FRAMES, FRAME_MILLISECONDS = 600, 50
SIDES = 200, 480  # the bounds on a frame's longer side, in pixels


class VideoRecorder:
    """Wraps an `Environment` for a `with` block, with a frame for each of its first decisions.

    A frame is the game's own picture, if it has a `render` method. Otherwise it is the first
    camera sensor of the first agent that has one.
    """

    def __init__(self, game: Environment, path: Path) -> None:
        self._game, self._path = game, typed_path(path)
        self._frames: list[Image.Image] = []
        self._agent: tuple[BehaviorId, int] | None = None
        self._blank_steps = 0

    @property
    def full(self) -> bool:
        """Whether the video has reached its length."""
        return len(self._frames) >= MAX_FRAMES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Write the file. The game is left to its owner."""
        if not self._frames:
            return
        (first, *rest), content = self._frames, io.BytesIO()
        first.save(
            content, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0
        )
        with writing_output(self._path):
            write_atomically(self._path, content.getvalue())
        logger.info("Wrote %d frames to %s", len(self._frames), self._path)

    def poll(self, timeout: float) -> Sequence[PlayerStep | PlayerLost]:
        """Poll the game, and take a frame of its first player."""
        steps = self._game.poll(timeout)
        for step in steps:
            if isinstance(step, PlayerStep) and step.player == 0 and not self.full:
                self._record(step)
        return steps

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Answer a player's step."""
        self._game.act(player, actions)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change the game's parameters."""
        self._game.set_parameters(parameters)

    def reset(self) -> None:
        """Restart every episode."""
        self._game.reset()

    def close(self) -> None:
        """Close the game."""
        self._game.close()

    def _record(self, step: PlayerStep) -> None:
        pixels = self._game.render() if hasattr(self._game, "render") else None
        if pixels is None:
            pixels = self._camera(step)
        if pixels is not None:
            self._frames.append(_frame(pixels, self._frames[0].size if self._frames else None))
        elif not self._frames and any(part.decisions for part in step.behaviors):
            self._blank_steps += 1  # a behavior with a camera may be slower to decide
            if self._blank_steps == 10:
                raise GameError("A video needs a camera sensor, and no agent of this game has one.")

    def _camera(self, step: PlayerStep) -> Array | None:
        """Follow one agent, and take up another when its episode has ended."""
        for behavior, spec, decisions, endings in step.behaviors:
            if endings and self._agent in [(behavior, agent) for agent in endings.ids]:
                self._agent = None
            kinds = [sensor.kind for sensor in spec.observations]
            if decisions and "image" in kinds:
                images = decisions.observations[kinds.index("image")]
                for agent, pixels in zip(decisions.ids, images, strict=True):
                    if self._agent in (None, (behavior, agent)):
                        self._agent = behavior, agent
                        return np.asarray(pixels)
        return None


def as_image(pixels: Array) -> Image.Image:
    """Turn [H, W, C] into an image. Of stacked frames, the newest is last."""
    if pixels.dtype != np.uint8:
        pixels = (np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., -1] if pixels.shape[2] % 3 else pixels[..., -3:])


def _frame(pixels: Array, size: tuple[int, int] | None) -> Image.Image:
    """Turn [H, W, C] into a palette image of a GIF's size."""
    image = as_image(pixels)
    scale = np.clip(max(image.size), *SIDES) / max(image.size)
    size = size or (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    return image.convert("RGB").resize(size, resample).quantize(method=Image.Quantize.FASTOCTREE)
