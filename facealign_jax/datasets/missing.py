"""Likely places for the points that an annotation lacks, such as those on the far side of the head."""

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.geometry.rigid_views import fit_rigid_views
from facealign_jax.geometry.schemes import Indices

_ROUNDS = 3
# In face sizes: how much of a labelled point's place is noise.
_NOISE = 0.02


def fill_missing(shapes: np.ndarray, mirror: Indices = ()) -> np.ndarray:
    """Puts each NaN point at its expected place, given the face's other points.

    A shape is taken for a view of a rigid 3D face, plus Gaussian offsets that hold its build and expression.
    """
    known = np.isfinite(shapes[..., 0])
    if known.all():
        return shapes
    if not known.any(0).all():
        raise InputError(f"point {known.any(0).argmin()} (from 0) is missing in every training face")
    views, factors = fit_rigid_views(shapes, mirror)
    # As `x + iy`, a camera's scale and roll are one factor.
    offsets = np.where(known, (shapes - views) @ [1, 1j] / factors[:, None], 0)
    rows = offsets.view(float)
    for _ in range(_ROUNDS):
        mean, covariance = rows.mean(0), np.cov(rows.T, ddof=0) + _NOISE**2 * np.eye(rows.shape[1])
        precision = np.linalg.inv(covariance)
        for face in np.flatnonzero(~known.all(1)):
            gap = np.repeat(~known[face], 2)
            pull = precision[gap][:, ~gap] @ (rows[face] - mean)[~gap]
            rows[face, gap] = mean[gap] - np.linalg.solve(precision[gap][:, gap], pull)
    return np.where(
        known[..., None], shapes, views + (offsets * factors[:, None]).view(float).reshape(shapes.shape)
    )
