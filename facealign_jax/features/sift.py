"""SIFT descriptors (Lowe, 2004) at given points: 4 x 4 cells of 8 directions, upright in the crop."""

import jax.numpy as jnp
import numpy as np

from facealign_jax.features.feature import (
    Crop,
    Descriptors,
    Feature,
    clipped_unit_length,
    orientation_histograms,
    unit_length,
)
from facealign_jax.kernels import DenseMap, MapPoints, sample_grids

# A Gaussian whose deviation is half the descriptor's width.
_FALLOFF = np.exp(-((np.arange(4, dtype=np.float32) - 1.5) ** 2) / 8)
_WINDOW = np.outer(_FALLOFF, _FALLOFF)[None, :, :, None]


def _sift_map(crop: Crop, stride: int) -> DenseMap:
    return orientation_histograms(crop, stride, bins=8, signed=True)


def _sift(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    return clipped_unit_length((sample_grids(dense_map, points, 4, 2) * _WINDOW).reshape(len(points), -1))


def _root_sift_map(crop: Crop, stride: int) -> DenseMap:
    # The root is taken once here, not once a candidate. The constant bounds its derivative.
    return jnp.sqrt(_sift_map(crop, stride) + 1e-3)


def _root_sift(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    return unit_length(sample_grids(dense_map, points, 4, 2).reshape(len(points), -1), 0.05)


SIFT = Feature(_sift_map, _sift)
# The square root of the L1-normalised histograms, known as RootSIFT.
ROOT_SIFT = Feature(_root_sift_map, _root_sift)
