"""HOG descriptors (Dalal and Triggs, 2005): four overlapping blocks of 2 x 2 cells, 9 unsigned directions."""

import jax.numpy as jnp

from facealign_jax.features.feature import (
    Crop,
    Descriptors,
    Feature,
    clipped_unit_length,
    orientation_histograms,
)
from facealign_jax.kernels import DenseMap, MapPoints, sample_grids


def _hog_map(crop: Crop, stride: int) -> DenseMap:
    return orientation_histograms(crop, stride, bins=9, signed=False)


def _hog(dense_map: DenseMap, points: MapPoints) -> Descriptors:
    cells = sample_grids(dense_map, points, 3, 2)
    blocks = [cells[:, y : y + 2, x : x + 2].reshape(len(points), -1) for y in (0, 1) for x in (0, 1)]
    return jnp.concatenate([clipped_unit_length(block) for block in blocks], axis=-1) / 2


HOG = Feature(_hog_map, _hog)
