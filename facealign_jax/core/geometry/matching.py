"""Matching landmarks by their places: with their mirror twins, and with those of another scheme."""

import dataclasses
from typing import NamedTuple

import numpy as np

from facealign_jax.core.geometry.schemes import Indices, Scheme, typical_shape
from facealign_jax.core.geometry.similarity import as_complex, fit_known

# In face units: how far a symmetric shape's points may be from their twins' reflections, on average and at worst.
_MEAN_ASYMMETRY, _WORST_ASYMMETRY = 0.035, 0.12
# In degrees: the tilts of the axis that are tried.
_TILTS = (0, -6, 6, -12, 12)
# In face units: distances that differ by less are a tie.
_TIE = 0.01
_ROUNDS, _FEWEST = 3, 8

# In face units: a shape whose points are further from the mean shape's on average is that of a turned head.
_TURNED = 0.05


def find_mirror(shapes: np.ndarray) -> Indices:
    """Pairs the points of roughly upright `[faces, points, 2]`, or gives `()` if their mean isn't symmetric."""
    for _ in range(2):
        shape, aligned = _procrustes(shapes)
        tries = [_match(shape, np.exp(2j * np.radians(tilt))) for tilt in _TILTS]
        mirror, misses = min(tries, key=lambda each: np.square(each[1]).sum())
        if misses.mean() < _MEAN_ASYMMETRY and misses.max() < _WORST_ASYMMETRY:
            return tuple(mirror.tolist())
        # Turned heads may not cancel out, so the more symmetric half gets a try.
        lopsided = np.abs(aligned + aligned[:, mirror].conj()).mean(1)
        shapes = shapes[lopsided.argsort()[: max(_FEWEST, len(shapes) // 2)]]
    return ()


def with_mirror_pairs(scheme: Scheme, shapes: np.ndarray) -> Scheme:
    """Gives a scheme that names no pairs those that the shapes show."""
    return scheme if scheme.mirror else dataclasses.replace(scheme, mirror=find_mirror(shapes))


def mirror_pairs(mirror: Indices) -> list[tuple[int, int]]:
    """Lists each pair once, without the points on the axis."""
    return [(point, twin) for point, twin in enumerate(mirror) if point < twin]


def distances_between(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - others[None], axis=-1)


def nearness(distances: np.ndarray) -> np.ndarray:
    """Turns each row of distances in face units into weights that favour the nearest points, and sum to 1."""
    weights = (distances + 0.01) ** -4.0
    return weights / weights.sum(1, keepdims=True)


def _procrustes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the mean, around 0 and about one unit wide, and the aligned shapes, as `x + iy`.

    A missing point moves with its neighbours. Averaged over different faces, near points could change places.
    """
    known, mean = np.isfinite(shapes[..., 0]), typical_shape(shapes)
    points, size = as_complex(shapes), mean.std()
    for _ in range(2 * _ROUNDS):
        factors, shifts = fit_known(points, mean)
        offsets = np.nan_to_num(factors[:, None] * points + shifts[:, None] - mean)
        near = nearness(np.abs(mean[:, None] - mean)).T
        aligned = mean + np.where(known, offsets, offsets @ near / (known @ near))
        mean = (aligned.mean(0) - aligned.mean()) * size / (aligned.mean(0).std() + 1e-9)
    return mean, aligned


def _match(shape: np.ndarray, turn: complex) -> tuple[np.ndarray, np.ndarray]:
    """Matches the points with their reflections and turns those, in turn. Gives the twins and their distances."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and `predict` has no use for it

    # Twins tend to be near in the list, which decides between points that coincide, as closed lips do.
    reflected, gaps = -shape.conj(), np.abs(np.subtract.outer(*[np.arange(len(shape))] * 2))
    for _ in range(_ROUNDS):
        apart = np.abs(shape[:, None] - turn * reflected[None])
        twins = linear_sum_assignment(apart**2 + _TIE**2 * np.minimum(gaps / 12, 1) ** 2)[1]
        turn = np.exp(1j * np.angle(np.vdot(reflected[twins], shape)))
    # The best match may still run in a ring, and not in pairs.
    unpaired = set(np.flatnonzero(twins[twins] != np.arange(len(shape))).tolist())
    while unpaired:
        _, point, twin = min((apart[a, b], a, b) for a in unpaired for b in unpaired)
        twins[point], twins[twin] = twin, point
        unpaired -= {point, twin}
    return twins, apart[np.arange(len(shape)), twins]


class Anchors(NamedTuple):
    """For each label, the index of the landmark that it follows, and its offset from that, or NaN if unknown."""

    landmarks: np.ndarray
    offsets: np.ndarray

    def on(self, shapes: np.ndarray) -> np.ndarray:
        """Where the labels are expected on shapes of those landmarks."""
        return shapes[..., self.landmarks, :] + self.offsets


def find_anchors(labels: np.ndarray, shapes: np.ndarray) -> Anchors:
    """Takes medians over faces. Both are `[faces, points, 2]` in face units, and NaN is a missing label."""
    landmarks, offsets = np.zeros(labels.shape[1], int), np.full(labels.shape[1:], np.nan)
    for point, known in enumerate(np.isfinite(labels[..., 0]).T):
        if known.any():
            own = labels[known, point, None] - shapes[known]
            landmarks[point] = np.median(np.linalg.norm(own, axis=-1), axis=0).argmin()
            offsets[point] = np.median(own[:, landmarks[point]], axis=0)
    return Anchors(landmarks, offsets)


def from_the_front(
    mean_shape: np.ndarray, labels: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces each turned head's shape by the mean shape, and takes its labels along by their anchors.

    Such a face's missing labels, which are those of its far side, get their usual places.
    """
    anchors = find_anchors(labels, shapes)
    is_turned = np.linalg.norm(shapes - mean_shape, axis=-1).mean(1)[:, None, None] > _TURNED
    moves = is_turned * (mean_shape - shapes)
    labels = np.where(is_turned & np.isnan(labels), anchors.on(shapes), labels)
    return labels + moves[:, anchors.landmarks], shapes + moves
