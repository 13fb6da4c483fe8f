"""Resampling images into crops. Beyond its border, a grey crop repeats the image's edge."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Float, Real

from facealign_jax.core.geometry.similarity import Points, Scalar, Similarity
from facealign_jax.core.kernels import mean_last, sample_image, take, unfused

Grey = Real[Array, "height width"]
Image = Grey | Real[Array, "height width channels"]

LUMA = (0.299, 0.587, 0.114)
_UNROLLED_TAPS = 6


def as_array_image(image: ArrayLike) -> Image:
    """Checks the shape of an image that a pure function was given."""
    array = jnp.asarray(image)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise ValueError(f"image must be [H, W] or [H, W, 1, 3 or 4], not {array.shape}; batch with jax.vmap")
    return array


def pixel_grid(size: int) -> Float[Array, "size size 2"]:
    """The `(x, y)` of every pixel of a square image."""
    steps = jnp.arange(size, dtype=jnp.float32)
    return jnp.stack(jnp.meshgrid(steps, steps), axis=-1)


def image_bounds(image: Image | np.ndarray) -> np.ndarray:
    """The box that an image's pixels fill."""
    return np.array([0, 0, *image.shape[1::-1]], np.float32) - 0.5


def warp(image: Grey, to_image: Similarity, size: int) -> Float[Array, "size size"]:
    """A square crop whose pixel p shows the image at `to_image(p)`. It aliases if that shrinks by much."""
    steps = jnp.arange(size, dtype=jnp.float32)
    x, y = steps[None, :], steps[:, None]
    a, b, left, top = unfused(jnp.stack([to_image.a, to_image.b, *to_image.shift]))
    return sample_image(image, a * x - b * y + left, b * x + a * y + top)


def sample_planes(image: Real[Array, "height width channels"], points: Points) -> Array:
    """Interpolates each channel bilinearly at the points. Beyond its border the image is black."""
    # Other runtimes than XLA refuse an index past the border, so a black frame is added, and repeats.
    framed = jnp.pad(image, ((1, 1), (1, 1), (0, 0))).astype(jnp.float32)
    places = [points[..., 1] + 1, points[..., 0] + 1]
    return jax.vmap(lambda plane: map_coordinates(plane, places, order=1, mode="nearest"), -1, -1)(framed)


def area_crop(image: Image, to_image: Similarity, size: int, max_shrink: float) -> Float[Array, "size size"]:
    """As `warp` for a transform without rotation, anti-aliased: each pixel averages the area that it covers.

    The filter has a static length, so it stops widening where `to_image` scales by more than `max_shrink`.
    """
    for axis in (1, 0):
        taps = _taps(to_image.a, to_image.shift[axis], size, len(image), max_shrink)
        image = _resample_rows(image, *taps).T
    return image


def over_white(image: Real[Array, "height width 4"]) -> Float[Array, "height width 3"]:
    """An RGBA image laid over white. A fourth channel of zeros is taken for padding."""
    colours, alpha = jnp.split(image.astype(jnp.float32), [3], axis=-1)
    opaque, white = jax.lax.stop_gradient((alpha.max(), jnp.maximum(alpha.max(), _grey(image).max())))
    clear = (opaque - alpha) / jnp.where(opaque > 0, opaque, 1)
    return colours + clear * (white - colours)


def average_pool(image: Float[Array, "height width *channels"], factor: int) -> Array:
    """Shrinks by a whole factor. Pixel i of the result lies at `factor * i + (factor − 1) / 2`."""
    height, width = (side // factor * factor for side in image.shape[:2])
    rows = sum((image[i:height:factor] for i in range(1, factor)), image[:height:factor])
    return sum((rows[:, i:width:factor] for i in range(1, factor)), rows[:, :width:factor]) / factor**2


def binomial_blur(image: Float[Array, "height width *channels"]) -> Array:
    """Blurs with `[1, 2, 1] / 4` along both axes, and drops the outermost pixels."""
    rows = image[:-2] + 2 * image[1:-1] + image[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


def image_mean(image: Float[Array, "height width"]) -> Scalar:
    return mean_last(mean_last(image))


@jax.custom_jvp
def scale_gradient(array: Array, factor: Scalar) -> Array:
    """Returns the array as it is, with its derivatives multiplied by `factor`."""
    return array


scale_gradient.defjvp(lambda inputs, tangents: (inputs[0], jax.lax.stop_gradient(inputs[1]) * tangents[0]))


def _taps(step: Scalar, start: Scalar, size: int, length: int, max_shrink: float) -> tuple[Array, Array]:
    """For each tap and each pixel along one side of the crop, the image's pixel that it reads and its weight."""
    count = math.ceil(max(max_shrink, 1)) + 1
    window = jnp.clip(step, 1, count - 1)
    # Pixel i covers [i, i + 1) once half a pixel is added.
    low = start + step * jnp.arange(size, dtype=jnp.float32)[None] + 0.5 - window / 2
    pixels = jnp.floor(low) + jnp.arange(count, dtype=jnp.float32)[:, None]
    overlaps = jnp.maximum(jnp.minimum(pixels + 1, low + window) - jnp.maximum(pixels, low), 0) / window
    return jnp.clip(pixels, 0, length - 1).astype(jnp.int32), overlaps


def _resample_rows(image: Image, rows: Array, weights: Array) -> Array:
    def tap(rows: Array, weights: Array) -> Array:
        # Only the rows that are read become grey floats, not the whole photo.
        return weights[:, None] * _grey(take(image, rows))

    # The first taps make one pass over the crop. A large photo's others loop, to keep the program small.
    first = map(tap, rows[1:_UNROLLED_TAPS], weights[1:_UNROLLED_TAPS])
    total = unfused(sum(first, tap(rows[0], weights[0])))
    if len(rows) <= _UNROLLED_TAPS:
        return total
    others = (rows[_UNROLLED_TAPS:], weights[_UNROLLED_TAPS:])
    return jax.lax.scan(lambda total, each: (total + tap(*each), None), total, others)[0]


def _grey(image: Image) -> Float[Array, "height width"]:
    image = image.astype(jnp.float32)
    if image.ndim == 2:
        return image
    if image.shape[2] == 1:
        return image[..., 0]
    return LUMA[0] * image[..., 0] + LUMA[1] * image[..., 1] + LUMA[2] * image[..., 2]
