"""Pixels on the host: converting any depth to 8-bit grey or RGB, shrinking, and cutting out windows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import box_size

# About this many pixels are enough to measure an image's range.
_SAMPLED_PIXELS = 500_000
# A value is an outlier if it is over twice what all but this share of the image stays under.
_OUTLIER_SHARE = 0.001
_NEARLY_WHITE = 240
_STRIP_PIXELS = 2_000_000


def as_grey_or_rgb(image: np.ndarray) -> np.ndarray:
    """8-bit `[H, W]` or `[H, W, 3]`, from grey, RGB or RGBA numbers of any type."""
    channels = image.shape[2:]
    if (
        image.ndim < 2
        or channels not in ((), (1,), (3,), (4,))
        or not image.size
        or image.dtype.kind in "OSUcMm"
    ):
        raise InputError(f"an image must be numbers, [H, W] or [H, W, 1, 3 or 4], not {image.shape}")
    colours = to_8_bits(image[..., 0] if channels == (1,) else image[..., :3] if channels else image)
    if channels == (4,):
        colours = _composite(colours, to_8_bits(image[..., 3]))
    return np.ascontiguousarray(colours)


def to_8_bits(image: np.ndarray) -> np.ndarray:
    """Stretches any other type so that its range, without hot and dead pixels, becomes 0 to 255."""
    if image.dtype == np.uint8:
        return image
    step = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _SAMPLED_PIXELS))
    despeckled = cv2.medianBlur(_finite(image[::step, ::step]), 3)
    low, high = np.quantile(despeckled, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
    reach, black, white = 2 * max(-low, high) or np.inf, 0, 0
    for rows in _strips(image.shape):
        values = _finite(image[rows])
        usual = np.abs(values) <= reach
        black, white = values.min(where=usual, initial=black), values.max(where=usual, initial=white)

    def stretch(rows: slice) -> np.ndarray:
        values = (_finite(image[rows]) - black) * (255 / ((white - black) or 1))
        return values.clip(0, 255).round().astype(np.uint8)

    return in_strips(stretch, image.shape)


def in_strips(convert: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stacks what `convert` gives for strips of an image's rows, so that its temporary copies stay small."""
    first, *others = _strips(shape)
    top = convert(first)
    if not others:
        return top
    whole = np.empty((shape[0], *top.shape[1:]), top.dtype)
    whole[first] = top
    for rows in others:
        whole[rows] = convert(rows)
    return whole


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def to_rgb(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def shrink(image: np.ndarray, long_side: float) -> np.ndarray:
    """Averages the image down until its long side is no longer than that."""
    scale = long_side / max(image.shape[:2])
    if scale >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.shape[1::-1])
    if scale < 0.25:  # area averaging reads every pixel, and four samples of each are as good
        image = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def _composite(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lays RGB over white, or over black if it is all white itself."""
    if alpha.min() == 255:
        return colours
    step = math.ceil(math.sqrt(alpha.size / _STRIP_PIXELS))
    is_white = min(cv2.mean(colours[::step, ::step], alpha[::step, ::step])[:3]) > _NEARLY_WHITE

    def lay(rows: slice) -> np.ndarray:
        shown = cv2.multiply(colours[rows], cv2.merge([alpha[rows]] * 3), scale=1 / 255)
        return shown if is_white else cv2.add(shown, cv2.merge([255 - alpha[rows]] * 3))

    return in_strips(lay, alpha.shape)


def _strips(shape: tuple[int, ...]) -> list[slice]:
    height = math.ceil(_STRIP_PIXELS / shape[1])
    return [slice(top, min(top + height, shape[0])) for top in range(0, shape[0], height)]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32, order="C"), copy=False, posinf=0, neginf=0)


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
    (above, below), (before, after) = (first[1], size - last[1]), (first[0], size - last[0])
    pixels = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_REPLICATE)
    return Window(pixels, corner + (step - 1) / 2, step)
