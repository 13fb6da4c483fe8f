"""Face chips of any photo, cut on the host."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.errors import InputError
from facealign_jax.geometry.chips import CHIP_PX, MAX_CHIP_PX, chip_template, five_points
from facealign_jax.geometry.layouts import BUILT_IN
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Photo, as_image


class Chip(NamedTuple):
    """8-bit pixels, black past the photo's border, and the `[2, 3]` matrix from photo to chip coordinates."""

    pixels: np.ndarray
    transform: np.ndarray


def chip(
    photo: Photo,
    points: ArrayLike,
    size: int = CHIP_PX,
    scheme: Scheme | None = None,
    convention: str = "scaled",
) -> Chip:
    """The face with these points, `size` px square.

    `scheme` is the model's, and needed only for your own. The `convention` says how ArcFace's 112 px template
    fits other sizes: `"scaled"` with the chip, or as `"insightface"` has it.
    """
    shape = np.asarray(points, float)
    groups = five_points(scheme or BUILT_IN.get(len(shape), Scheme(len(shape))))
    source = np.stack([shape[list(group)].mean(0) for group in groups]) @ [1, 1j]
    target = chip_template(size, convention) @ [1, 1j]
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
