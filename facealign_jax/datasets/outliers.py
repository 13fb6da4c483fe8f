"""Finding shapes that are far from all others, as after a slip in typing or in the order of the points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import typical_shape

# In face sizes, at a shape's worst point. No face of 300-W is this far from the others.
_FAR = 0.5
# A shape must be far from all but this share of the others, so that a repeated slip doesn't hide itself.
_ALIKE_SHARE = 0.03
_MOST_COMPARED = 1000
_TRIED_PAIRS, _TRIMMED_SHARE = 12, 0.1


def find_outliers(annotations: Sequence[Any]) -> dict[int, InputError]:
    """By its index, an error for each such shape, which names its worst point."""
    if len(annotations) < 4:
        return {}
    shapes = np.stack([annotation.points for annotation in annotations])
    typical = typical_shape(shapes)
    aligned = np.stack([_aligned(shape, typical) for shape in shapes @ [1, 1j]])
    offsets = np.nan_to_num(np.abs(aligned - typical))
    others = aligned[:: -(-len(aligned) // _MOST_COMPARED)]
    outliers = {}
    for index in np.flatnonzero(offsets.max(1) > _FAR).tolist():
        point, face = offsets[index].argmax(), annotations[index]
        peers = others[np.isfinite(others[:, point])]
        distances = np.sort(np.nan_to_num(np.abs(peers - aligned[index])).max(1))
        if len(peers) > 2 and distances[1 + round(_ALIKE_SHARE * len(peers))] > _FAR:
            outliers[index] = InputError(
                f"{face.where}: the shape is far from all others: point {point} (from 0), near "
                f"({face.points[point, 0]:.0f}, {face.points[point, 1]:.0f}), "
                f"is {offsets[index, point]:.1f} face sizes from its usual place"
            )
    return outliers


def _aligned(shape: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The shape, as `x + iy`, moved onto the typical one by least trimmed squares, which ignores slips."""
    known = np.isfinite(shape)
    points, targets, count = shape[known], typical[known], known.sum()
    # Each of a few pairs of points fixes a similarity. The best of those tells which points are sound.
    first = np.unique(np.linspace(0, count - 1, _TRIED_PAIRS, dtype=int))[:, None]
    second = (first + count // 2) % count
    factors = (points[first] - points[second]) / (targets[first] - targets[second] + 1e-9)
    residuals = np.abs((points - points[first]) / (factors + 1e-9) - (targets - targets[first]))
    order = np.argsort(residuals, axis=1)[:, : max(3, count - math.ceil(_TRIMMED_SHARE * count))]
    sound = order[np.take_along_axis(residuals, order, 1).sum(1).argmin()]
    centred, usual = points[sound] - points[sound].mean(), targets[sound] - targets[sound].mean()
    factor = np.vdot(usual, centred) / (np.vdot(usual, usual) + 1e-9)
    return (shape - points[sound].mean()) / (factor + 1e-9) + targets[sound].mean()
