"""Cutting faces out of images on the host."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from facealign_jax.media.pixels import to_grey


class Window(NamedTuple):
    """A square cut from an image. Its pixel p shows the image at `origin + step * p`."""

    pixels: np.ndarray
    origin: np.ndarray
    step: float

    def from_image(self, coordinates: np.ndarray) -> np.ndarray:
        """Moves points, or a box, into the window."""
        moved = (coordinates.reshape(-1, 2) - self.origin) / self.step
        return moved.reshape(coordinates.shape).astype(np.float32)

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return (points * self.step + self.origin).astype(np.float32)


def box_size(box: np.ndarray) -> float:
    """The side of the square with the box's area."""
    return math.sqrt(float(box[2] - box[0]) * float(box[3] - box[1]))


def cut_window(image: np.ndarray, box: np.ndarray, size: int, context: float) -> Window:
    """A grey `size` px square that holds at least `context` times the box, which must touch the image.

    Pixels are copied if they fit, and otherwise averaged by a whole factor, so the work depends on the face
    and not on the photo. Past its border the image repeats its edge.
    """
    step = max(1, math.ceil(context * box_size(box) / size))
    corner = np.round((box[:2] + box[2:]) / 2 - (size * step - 1) / 2).astype(int)
    # The window's pixels from `first` to `last` lie wholly in the image; there is always one.
    first = np.clip(-(corner // step), 0, size - 1)
    last = np.clip((np.array(image.shape[1::-1]) - corner) // step, first + 1, size)
    left, top = np.clip(corner + first * step, 0, np.array(image.shape[1::-1]) - 1)
    width, height = last - first
    inside = to_grey(image[top : top + height * step, left : left + width * step])
    inside = cv2.resize(inside, (width, height), interpolation=cv2.INTER_AREA)
    pixels = cv2.copyMakeBorder(
        inside, first[1], size - last[1], first[0], size - last[0], cv2.BORDER_REPLICATE
    )
    return Window(pixels, corner + (step - 1) / 2, step)
