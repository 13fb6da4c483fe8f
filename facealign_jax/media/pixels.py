"""Converting pixels of any depth, with or without alpha, to 8-bit grey or RGB."""

import math

import cv2
import numpy as np

from facealign_jax.errors import InputError

# About this many pixels are enough to measure an image's range.
_SAMPLED_PIXELS = 500_000
# A value is an outlier if it is over twice what all but this share of the image stays under.
_OUTLIER_SHARE = 0.001
_NEARLY_WHITE = 240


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
    values = np.nan_to_num(image.astype(np.float32), copy=False, posinf=0, neginf=0)
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS))
    despeckled = cv2.medianBlur(np.ascontiguousarray(values[::step, ::step]), 3)
    low, high = np.quantile(despeckled, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
    reach = 2 * max(-low, high) or np.inf
    usual = (-reach <= values) & (values <= reach)
    black, white = values.min(where=usual, initial=0), values.max(where=usual, initial=0)
    values -= black
    values *= 255 / ((white - black) or 1)
    return values.clip(0, 255, out=values).round().astype(np.uint8)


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
    shown = cv2.multiply(colours, cv2.merge([alpha] * 3), scale=1 / 255)
    if min(cv2.mean(colours, alpha)[:3]) > _NEARLY_WHITE:
        return shown
    return cv2.add(shown, cv2.merge([255 - alpha] * 3))
