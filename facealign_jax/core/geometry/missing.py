"""Likely places for the points that an annotation lacks, such as those on the far side of the head."""

import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.schemes import Indices, typical_shape
from facealign_jax.core.geometry.similarity import as_complex

_FILLING_ROUNDS = 3
# In face sizes: how much of a labelled point's place is noise.
_NOISE = 0.02

_RIGID_ROUNDS, _CAMERA_STEPS = 8, 12
# In faces: how firmly a point keeps its place where the views say little about it, as about depth from the front.
_INERTIA = 0.5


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
    offsets = np.where(known, as_complex(shapes - views) / factors[:, None], 0)
    rows = offsets.view(float)
    for _ in range(_FILLING_ROUNDS):
        mean, covariance = rows.mean(0), np.cov(rows.T, ddof=0) + _NOISE**2 * np.eye(rows.shape[1])
        precision = np.linalg.inv(covariance)
        for face in np.flatnonzero(~known.all(1)):
            gap = np.repeat(~known[face], 2)
            pull = precision[gap][:, ~gap] @ (rows[face] - mean)[~gap]
            rows[face, gap] = mean[gap] - np.linalg.solve(precision[gap][:, gap], pull)
    expected = views + (offsets * factors[:, None]).view(float).reshape(shapes.shape)
    return np.where(known[..., None], shapes, expected)


def fit_rigid_views(shapes: np.ndarray, mirror: Indices = ()) -> tuple[np.ndarray, np.ndarray]:
    """Fits the face and the cameras in turn, by least squares over the points that are known.

    Returns each shape's view of the whole face, and its camera's scale and roll as `a + ib`.
    """
    known, flat = np.isfinite(shapes[..., :1]), typical_shape(shapes)
    # A dome to start from, since the views can't tell a face from its hollow mask.
    face = np.stack([flat.real, flat.imag, np.abs(flat) ** 2 / np.abs(flat).max() / 2], axis=-1)
    for _ in range(_RIGID_ROUNDS):
        axes, scale, shift = _fit_cameras(face, shapes)
        seen = np.where(known, shapes - shift, 0) / scale
        normal = np.tensordot(known[..., 0].T, axes @ axes.mT, 1) + _INERTIA * np.eye(3)
        face = np.linalg.solve(normal, ((seen @ axes.mT).sum(0) + _INERTIA * face)[..., None])[..., 0]
        if mirror:
            face = _symmetric(face, mirror)
    axes, scale, shift = _fit_cameras(face, shapes)
    return scale * face @ axes + shift, scale[:, 0, 0] * np.exp(1j * np.angle(axes[:, 1] @ [-1j, 1]))


def _fit_cameras(face: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives orthonormal `[faces, 3, 2]` axes, scales and shifts, so that a shape is `scale face axes + shift`."""
    known, centre = np.isfinite(shapes[..., :1]), np.nanmean(shapes, 1, keepdims=True)
    middle = (known * face).sum(1, keepdims=True) / known.sum(1, keepdims=True)
    model = known * (face - middle)
    gram, cross = model.mT @ model, model.mT @ np.where(known, shapes - centre, 0)
    spread = np.trace(gram, axis1=1, axis2=2)[:, None, None]
    camera = np.linalg.solve(gram + 1e-4 * spread * np.eye(3), cross)
    # Projected gradient descent, from the affine camera.
    for _ in range(_CAMERA_STEPS):
        left, lengths, right = np.linalg.svd(camera + 1.5 * (cross - gram @ camera) / spread, False)
        axes, scale = left @ right, lengths.mean(1)[:, None, None]
        camera = scale * axes
    return axes, scale, centre - middle @ camera


def _symmetric(face: np.ndarray, mirror: Indices) -> np.ndarray:
    """Averages the face with its reflection in the plane that parts its left and right."""
    face = face - face.mean(0)
    across = np.linalg.svd(face - face[list(mirror)], False)[2][0]
    return (face + face[list(mirror)] @ (np.eye(3) - 2 * np.outer(across, across))) / 2
