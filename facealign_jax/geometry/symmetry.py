"""Finding which landmarks are one another's mirror images."""

import numpy as np

from facealign_jax.geometry.layouts import typical_shape
from facealign_jax.geometry.schemes import Indices

# In face units: how far a symmetric shape's points may be from their twins' reflections, on average and at worst.
_MEAN_ASYMMETRY, _WORST_ASYMMETRY = 0.035, 0.12
# In degrees: the tilts of the axis that are tried.
_TILTS = (0, -6, 6, -12, 12)
# In face units: distances that differ by less are a tie.
_TIE = 0.01
_ROUNDS, _FEWEST = 3, 8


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
    points = np.nan_to_num((shapes - np.nanmean(shapes, 1, keepdims=True)) @ [1, 1j])
    size = mean.std()
    for _ in range(2 * _ROUNDS):
        centres = (known @ mean / known.sum(1))[:, None]
        factors = (points.conj() @ mean / (np.abs(points) ** 2).sum(1).clip(1e-9))[:, None]
        offsets, near = known * (factors * points + centres - mean), nearness(np.abs(mean[:, None] - mean)).T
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
