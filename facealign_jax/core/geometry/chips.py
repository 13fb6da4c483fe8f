"""Face chips as pure functions: upright, normalised crops, as face recognition takes them."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.crops import as_array_image, over_white, pixel_grid, sample_planes
from facealign_jax.core.geometry.schemes import BUILT_IN, Scheme
from facealign_jax.core.geometry.similarity import fit_similarity

CHIP_PX = 112
MAX_CHIP_PX = 4096
CONVENTIONS = ("scaled", "insightface")
# ArcFace's places for the eyes, the nose's tip and the mouth's corners in a 112 px chip.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# A chip's pixel is the mean of at most this many samples each way.
_MOST_SAMPLES = 8


def warp_chip(
    image: ArrayLike,
    points: ArrayLike,
    size: int = CHIP_PX,
    scheme: Scheme | None = None,
    convention: str = "scaled",
) -> Float[Array, "size size *channels"]:
    """Warps the face with these points to a chip, differentiably in the image and in the points.

    The image is as `predict` takes it. The chip has its range, and is black past its border. The other
    arguments are those of `chip`, and are static under `jit`.
    """
    pixels, shape = as_array_image(image), jnp.asarray(points, jnp.float32)
    if shape.ndim != 2 or shape.shape[1] != 2:
        raise ValueError(f"points must be [landmarks, 2], not {shape.shape}; batch with jax.vmap")
    planes = jnp.atleast_3d(over_white(pixels) if pixels.shape[2:] == (4,) else pixels)
    groups = five_points(scheme or BUILT_IN.get(len(shape), Scheme(len(shape))))
    source = jnp.stack([shape[np.array(group)].mean(0) for group in groups])
    target = jnp.asarray(chip_template(size, convention), jnp.float32)
    # Points without an area give a black chip, and put no NaN into a batch's gradient.
    usable = source.std(0).sum() > 1e-3
    to_image = fit_similarity(jnp.where(usable, source, target), target).inverse()

    # A large face is averaged down, by samples that spread over what bilinear interpolation doesn't reach.
    count = min(math.ceil(max(pixels.shape[:2]) / (1.5 * size)), _MOST_SAMPLES)
    spread = jnp.maximum(1 - 1 / jnp.hypot(to_image.a, to_image.b), 0)
    offsets = spread * (pixel_grid(count).reshape(-1, 1, 1, 2) - (count - 1) / 2) / max(count - 1, 1.5)
    chip = usable * sample_planes(planes, to_image(pixel_grid(size)[None] + offsets)).mean(0)
    return chip if pixels.ndim == 3 else chip[..., 0]


def chip_template(size: int, convention: str) -> np.ndarray:
    """Gives the places of the `five_points` in a chip."""
    if not 1 <= size <= MAX_CHIP_PX:
        raise InputError(f"a chip's size must be from 1 to {MAX_CHIP_PX}, not {size}")
    if convention not in CONVENTIONS:
        raise InputError(f"a chip's convention is {' or '.join(CONVENTIONS)}, not {convention!r}")
    if convention == "scaled":
        return (TEMPLATE + 0.5) * size / CHIP_PX - 0.5
    if size % CHIP_PX and size % 128:
        raise InputError(f"insightface's chips are a multiple of 112 or 128 px, not {size}")
    return (TEMPLATE + np.array([8, 0])) * size / 128 if size % CHIP_PX else TEMPLATE * size / CHIP_PX


def five_points(scheme: Scheme) -> tuple[tuple[int, ...], ...]:
    """The groups of points whose means go to the template."""
    if not (scheme.eyes and scheme.nose_tip and scheme.mouth_corners):
        raise InputError("a chip needs a scheme that names the eyes, nose_tip and mouth_corners")
    return (*scheme.eyes, scheme.nose_tip, *((corner,) for corner in scheme.mouth_corners))
