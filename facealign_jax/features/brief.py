"""BRIEF descriptors (Calonder et al., 2010): 128 comparisons of two pixels in a smoothed patch, each ±1."""

import functools

import jax.numpy as jnp
import numpy as np

from facealign_jax.features.feature import Crop, Descriptors, Feature
from facealign_jax.geometry.crops import average_pool, binomial_blur
from facealign_jax.kernels import DenseMap, MapPoints, sample_grids, take, unfused

_TESTS = 128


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
    patches = sample_grids(dense_map, points, side).reshape(len(points), -1)
    first, second = (take(patches, indices, axis=1) for indices in _comparisons(side, dense_map.shape[-1]))
    # A steep ramp in place of the sign, so that rounding can't flip a tie and gradients reach the image.
    return unfused(jnp.clip(20 * (first - second), -1, 1) / _TESTS**0.5)


BRIEF = Feature(_brightness, functools.partial(_compare, 8))
# Each test compares how steeply the brightness rises at its two pixels, in one of four directions.
EDGE_BRIEF = Feature(_edges, functools.partial(_compare, 6))
