"""Likely places for the points that an annotation lacks."""

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import typical_shape

_ROUNDS = 4
# In face sizes: how much of a labelled point's place is noise.
_NOISE = 0.01


def fill_missing(shapes: np.ndarray) -> np.ndarray:
    """Puts each NaN point at its expected place given the face's others, under a Gaussian model of the shapes."""
    known = np.isfinite(shapes[..., 0])
    if known.all():
        return shapes
    if not known.any(0).all():
        raise InputError(f"point {known.any(0).argmin()} (from 0) is missing in every training face")
    # As `x + iy`, the similarity from the typical shape to each face's labelled points is one factor and a shift.
    points, typical = shapes @ [1, 1j], np.where(known, typical_shape(shapes), np.nan)
    centre, typical_centre = (np.nanmean(values, 1, keepdims=True) for values in (points, typical))
    usual = typical - typical_centre
    factor = (np.nansum(usual.conj() * (points - centre), 1) / np.nansum(np.abs(usual) ** 2, 1))[:, None]
    aligned = np.where(known, (points - centre) / factor + typical_centre, typical_shape(shapes))
    rows = aligned.view(float)
    for _ in range(_ROUNDS):
        mean, covariance = rows.mean(0), np.cov(rows.T, ddof=0) + _NOISE**2 * np.eye(rows.shape[1])
        precision = np.linalg.inv(covariance)
        for face in np.flatnonzero(~known.all(1)):
            gap = np.repeat(~known[face], 2)
            pull = precision[gap][:, ~gap] @ (rows[face] - mean)[~gap]
            rows[face, gap] = mean[gap] - np.linalg.solve(precision[gap][:, gap], pull)
    filled = (aligned - typical_centre) * factor + centre
    return np.where(known[..., None], shapes, np.stack([filled.real, filled.imag], axis=-1))
