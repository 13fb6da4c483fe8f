"""Photometric augmentation of a scene's 8-bit RGB pixels."""

import cv2
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.geometry.crops import LUMA

_LEVELS = np.linspace(0, 1, 256)
# Windows of one table cost far less than new random numbers.
_GRAIN = np.random.RandomState(0).normal(size=(256, 256, 3)).astype(np.float32)


def re_expose(
    rng: np.random.Generator, pixels: np.ndarray, face_px: float, settings: ConfigDict
) -> np.ndarray:
    """Applies other colours, another tone curve, and at times blur, haze, darkness or noise.

    The blur leaves a face of `face_px` just recognisable.
    """
    chances = (settings.grey, settings.blur, settings.noise, 0.1, 0.1, 0.1)
    is_grey, is_blurred, is_noisy, is_tinted, is_hazy, is_dark = rng.random(len(chances)) < chances
    if is_blurred:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 + face_px / 20 * rng.random() ** 2)
    saturation = 0 if is_grey else rng.uniform(0.5, 1.4)
    tint = np.exp(rng.normal(0, 0.3 if is_tinted else 0 if is_grey else 0.07, (3, 1)))
    pixels = cv2.transform(pixels, tint * (saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)))
    black, white = (
        is_hazy * rng.uniform(0, 130),
        255 * (0.08 ** rng.random() if is_dark else rng.uniform(0.8, 1.25)),
    )
    curve = white / 255 * (black + (255 - black) * _LEVELS ** np.exp(rng.normal(0, 0.25)))
    pixels = cv2.LUT(pixels, curve.clip(0, 255).round().astype(np.uint8))
    if is_noisy:
        (height, width), (top, left) = pixels.shape[:2], rng.integers(128, size=2)
        grain = _GRAIN[top : top + height, left : left + width]
        pixels = cv2.addWeighted(pixels, 1, grain, 0.04 * white * rng.random(), 0, dtype=cv2.CV_8U)
    return pixels


def compress(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Saves the pixels as a JPEG of some quality, and reads them back."""
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
