"""Face chips: upright, normalised crops, as face recognition takes them."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import BUILT_IN
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Photo, as_image

CHIP_PX = 112
MAX_CHIP_PX = 4096
# ArcFace's places for the eyes, the nose's tip and the mouth's corners in a 112 px chip.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


class Chip(NamedTuple):
    """8-bit pixels, black past the photo's border, and the `[2, 3]` matrix from photo to chip coordinates."""

    pixels: np.ndarray
    transform: np.ndarray


def chip(photo: Photo, points: ArrayLike, size: int = CHIP_PX, scheme: Scheme | None = None) -> Chip:
    """The face with these points, `size` px square. `scheme` is the model's, and needed only for your own."""
    if not 1 <= size <= MAX_CHIP_PX:
        raise InputError(f"a chip's size must be from 1 to {MAX_CHIP_PX}, not {size}")
    shape = np.asarray(points, float)
    groups = five_points(scheme or BUILT_IN.get(len(shape), Scheme(len(shape))))
    source = np.stack([shape[list(group)].mean(0) for group in groups]) @ [1, 1j]
    target = ((TEMPLATE + 0.5) * size / CHIP_PX - 0.5) @ [1, 1j]
    if not source.std() > 0.1:
        raise InputError("a chip needs finite points that span an area")
    # The least-squares similarity, as a complex factor and a shift.
    factor = np.vdot(source - source.mean(), target - target.mean()) / (len(source) * source.var())
    shift = target.mean() - factor * source.mean()
    transform = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])

    # A large face is warped at about its own size and then averaged down, which doesn't alias.
    fine = min(math.ceil(1 / abs(factor) - 0.25), 2 * MAX_CHIP_PX // size) or 1
    to_fine = fine * transform + [0, 0, (fine - 1) / 2]
    warped = cv2.warpAffine(as_image(photo), to_fine, (fine * size, fine * size))
    return Chip(cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA), transform)


def five_points(scheme: Scheme) -> tuple[tuple[int, ...], ...]:
    """The groups of points whose means go to `TEMPLATE`."""
    if not (scheme.eyes and scheme.nose_tip and scheme.mouth_corners):
        raise InputError("a chip needs a scheme that names the eyes, nose_tip and mouth_corners")
    return (*scheme.eyes, scheme.nose_tip, *((corner,) for corner in scheme.mouth_corners))
