"""Finding shapes that are far from all others, as after a slip in typing or in the order of the points."""

import numpy as np

from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import typical_shape

# In face sizes, at a shape's worst point. Real faces, with full profiles, lie nearer than this to others.
_FAR = 0.5
# A shape must be far from all but this share of the others, so that a repeated slip doesn't hide itself.
_ALIKE_SHARE = 0.03
_MOST_COMPARED = 1000


def find_outliers(annotations: list[Annotation]) -> dict[int, InputError]:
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
        distances = np.sort(np.nan_to_num(np.abs(others - aligned[index])).max(1))
        if distances[1 + round(_ALIKE_SHARE * len(others))] > _FAR:
            point, face = offsets[index].argmax(), annotations[index]
            outliers[index] = InputError(
                f"{face.where}: the shape is far from all others: point {point} (from 0), near "
                f"({face.points[point, 0]:.0f}, {face.points[point, 1]:.0f}), "
                f"is {offsets[index, point]:.1f} face sizes from its usual place"
            )
    return outliers


def _aligned(shape: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The shape, as `x + iy`, moved onto the typical one by a similarity that a few wild points don't sway."""
    known = np.flatnonzero(np.isfinite(shape))
    first, second = (
        np.tile(known, 3),
        np.concatenate([np.roll(known, len(known) * i // 4 or 1) for i in (1, 2, 3)]),
    )
    spans, usual = shape[first] - shape[second], typical[first] - typical[second]
    # The median of what pairs of points say, each of them far enough apart to tell.
    telling = np.abs(usual) >= np.quantile(np.abs(usual), 0.25)
    factors = spans[telling] / (usual[telling] + 1e-9)
    turn = np.exp(1j * np.angle(np.exp(1j * np.angle(factors)).sum()))
    scaled = (
        shape / (np.median(np.abs(factors)) + 1e-9) / turn / np.exp(1j * np.median(np.angle(factors / turn)))
    )
    shifts = (scaled - typical)[known]
    return scaled - (np.median(shifts.real) + 1j * np.median(shifts.imag))
