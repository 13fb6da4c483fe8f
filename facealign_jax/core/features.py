"""Pose-indexed features: a crop becomes a dense map once, and any number of shapes read descriptors from it."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.core.geometry.canvas import BOX_PX, Canvas
from facealign_jax.core.geometry.crops import average_pool, binomial_blur, image_mean, scale_gradient, warp
from facealign_jax.core.geometry.similarity import Similarity
from facealign_jax.core.kernels import DenseMap, MapPoints, mean_last, sample_grids, take, unfused
from facealign_jax.core.pytrees import settings
from facealign_jax.core.registry import Registry

Crop = Float[Array, "side side"]
Descriptors = Float[Array, "points values"]

# A Gaussian whose deviation is half the descriptor's width.
_FALLOFF = np.exp(-((np.arange(4, dtype=np.float32) - 1.5) ** 2) / 8)
_WINDOW = np.outer(_FALLOFF, _FALLOFF)[None, :, :, None]

_TESTS, _FLAT_LENGTH, _LOWES_CLIP = 128, 0.05, 0.2

# This one names the default model's last map. It has weights, so it is no `Feature`.
LEARNED_FEATURE = "learned"

# In the canvas's 255 levels. A face's deviation is several times this.
_FAINT_DEVIATION = 10


class Feature(NamedTuple):
    """A descriptor in two halves.

    Attributes:
        dense_map: From a crop of unit variance and a stride in pixels to a map with one entry a stride,
            centred on the crop's centre. A descriptor's cell is two strides wide.
        describe: From that map and points in its own pixels to one descriptor a point.
    """

    dense_map: Callable[[Crop, int], DenseMap]
    describe: Callable[[DenseMap, MapPoints], Descriptors]


def orientation_histograms(crop: Crop, stride: int, bins: int, signed: bool) -> DenseMap:
    """The gradient's strength in each direction, averaged over a cell around each entry.

    A gradient is split between its two nearest directions by the parallelogram rule, which needs no
    arctangent, and so is quick and has a finite derivative on flat ground.
    """
    spacing = (2 if signed else 1) * math.pi / bins
    dx, dy = crop[1:-1, 2:] - crop[1:-1, :-2], crop[2:, 1:-1] - crop[:-2, 1:-1]

    def votes(angle: float) -> Array:
        cos, sin = round(math.cos(angle), 7), round(math.sin(angle), 7)
        along, across = dx * cos + dy * sin, jnp.abs(dy * cos - dx * sin)
        return jnp.maximum((along if signed else jnp.abs(along)) - across / math.tan(spacing), 0)

    return binomial_blur(jnp.stack([average_pool(votes(k * spacing), stride) for k in range(bins)], axis=-1))


def unit_length(vectors: Array) -> Array:
    """Normalises the last axis. Vectors much shorter than `_FLAT_LENGTH` stay short, so noise isn't amplified."""
    return vectors * jax.lax.rsqrt(vectors.shape[-1] * mean_last(vectors**2) + _FLAT_LENGTH**2)[..., None]


def clipped_unit_length(vectors: Array) -> Array:
    """Normalises, clips and normalises again, as Lowe does, so that no one edge outweighs the rest."""
    return unit_length(jnp.minimum(unit_length(vectors), _LOWES_CLIP))


_sift_map = functools.partial(orientation_histograms, bins=8, signed=True)


def _sift(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    """SIFT (Lowe, 2004): 4 x 4 cells of 8 directions, upright in the crop."""
    return clipped_unit_length((sample_grids(dense_map, points, 4, 2) * _WINDOW).reshape(len(points), -1))


def _root_sift_map(crop: Crop, stride: int) -> DenseMap:
    # The root is taken once here, not once a candidate. The constant bounds its derivative.
    return jnp.sqrt(_sift_map(crop, stride) + 1e-3)


def _root_sift(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    return unit_length(sample_grids(dense_map, points, 4, 2).reshape(len(points), -1))


def _hog(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    """HOG (Dalal and Triggs, 2005): four overlapping blocks of 2 x 2 cells, with 9 unsigned directions."""
    cells = sample_grids(dense_map, points, 3, 2)
    blocks = [cells[:, y : y + 2, x : x + 2].reshape(len(points), -1) for y in (0, 1) for x in (0, 1)]
    return jnp.concatenate([clipped_unit_length(block) for block in blocks], axis=-1) / 2


@functools.cache
def _comparisons(side: int, channels: int) -> np.ndarray:
    """The `[2, tests]` indices of the values that are compared in a flat patch, drawn from a Gaussian."""
    # Saved models depend on the pattern, and NumPy keeps only the legacy generator's stream fixed.
    pairs = np.random.RandomState(0).normal((side - 1) / 2, side / 4, (4 * _TESTS, 2, 2))
    pixels = pairs.round().clip(0, side - 1).astype(int) @ [side, 1]
    distinct = list(dict.fromkeys((min(p, q), max(p, q)) for p, q in pixels if p != q))[:_TESTS]
    return np.array(distinct, np.int32).T * channels + np.arange(_TESTS, dtype=np.int32) % channels


def _brightness(crop: Crop, stride: int) -> DenseMap:
    return binomial_blur(average_pool(crop[1:-1, 1:-1], stride))[..., None]


def _edges(crop: Crop, stride: int) -> DenseMap:
    dx, dy = crop[1:-1, 2:] - crop[1:-1, :-2], crop[2:, 1:-1] - crop[:-2, 1:-1]
    sides = [average_pool(jnp.maximum(slope, 0), stride) for slope in (dx, -dx, dy, -dy)]
    return 0.3 * jnp.sqrt(binomial_blur(jnp.stack(sides, axis=-1)) + 1e-3)


def _compare(side: int, dense_map: DenseMap, points: MapPoints) -> Descriptors:
    """BRIEF (Calonder et al., 2010): 128 comparisons of two pixels in a smoothed patch, each ±1."""
    patches = sample_grids(dense_map, points, side).reshape(len(points), -1)
    first, second = (take(patches, indices, axis=1) for indices in _comparisons(side, dense_map.shape[-1]))
    # A steep ramp in place of the sign, so that rounding can't flip a tie and gradients reach the image.
    return unfused(jnp.clip(20 * (first - second), -1, 1) / _TESTS**0.5)


FEATURES: Registry[Feature] = Registry(
    "feature",
    sift=Feature(_sift_map, _sift),
    # The square root of the L1-normalised histograms, known as RootSIFT.
    root_sift=Feature(_root_sift_map, _root_sift),
    hog=Feature(functools.partial(orientation_histograms, bins=9, signed=False), _hog),
    brief=Feature(_brightness, functools.partial(_compare, 8)),
    # Each test compares how steeply the brightness rises at its two pixels, in one of four directions.
    edge_brief=Feature(_edges, functools.partial(_compare, 6)),
    learned=NotImplemented,
)


def recrop(canvas: Canvas, pose: Similarity, face_px: int, size: int) -> Crop:
    """Crops the face that `pose` takes from face units to the canvas, to zero mean and unit variance."""
    # The canvas is averaged down first if the face would shrink by 1.7 times or more, which would alias.
    shrink = max(1, int(BOX_PX / face_px + 0.3))
    corner, step = pose(jnp.full(2, -(size - 1) / 2 / face_px)), face_px * shrink
    to_shrunk = Similarity(pose.a / step, pose.b / step, (corner - (shrink - 1) / 2) / shrink)
    crop = warp(average_pool(canvas.astype(jnp.float32), shrink), to_shrunk, size)
    crop -= image_mean(crop)
    variance = image_mean(crop**2)
    # Each normalisation from here on would multiply the gradient of a nearly flat crop.
    fading = jnp.minimum(variance / _FAINT_DEVIATION**2, 1) ** 2
    return scale_gradient(crop * jax.lax.rsqrt(variance + 1), fading)


@settings
class FeatureExtractor:
    """A feature, and the crop that it is computed on.

    Attributes:
        feature: A name in `FEATURES`.
        face_px: The face's size in the crop.
        cell_px: The width of a descriptor's cell in the crop, an even number.
        reach: The side of the square that points may roam in, in face units.
    """

    feature: Annotated[str, FEATURES]
    face_px: int
    cell_px: int
    reach: float

    @property
    def stride(self) -> int:
        return self.cell_px // 2

    def dense_map(self, canvas: Canvas, pose: Similarity) -> DenseMap:
        # Descriptors reach four entries from their point, the blur one more, and the gradient one pixel.
        size = (round(self.reach * self.face_px / self.stride) + 10) * self.stride + 2
        return FEATURES[self.feature].dense_map(recrop(canvas, pose, self.face_px, size), self.stride)

    def describe(self, dense_map: DenseMap, points: Float[Array, "*points 2"]) -> Array:
        """Gives one descriptor for each point in face units."""
        in_map = points.reshape(-1, 2) * (self.face_px / self.stride) + (len(dense_map) - 1) / 2
        return FEATURES[self.feature].describe(dense_map, in_map).reshape(*points.shape[:-1], -1)
