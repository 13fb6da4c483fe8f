"""How far the eyes and the mouth are open."""

from typing import NamedTuple

import numpy as np

from facealign_jax.geometry.layouts import BUILT_IN, IBUG_68
from facealign_jax.geometry.schemes import Indices, Scheme


class Aperture(NamedTuple):
    """Its two corners, and the points that face one another across it."""

    corners: Indices
    upper: Indices
    lower: Indices


_IBUG = {
    "left_eye": Aperture((36, 39), (37, 38), (41, 40)),
    "right_eye": Aperture((42, 45), (43, 44), (47, 46)),
    "mouth": Aperture((48, 54), (61, 62, 63), (67, 66, 65)),
}
_BY_SIZE = {
    68: _IBUG,
    49: {
        name: Aperture(*(tuple(map(IBUG_68.inner.index, points)) for points in aperture))
        for name, aperture in _IBUG.items()
    },
    98: {
        "left_eye": Aperture((60, 64), (61, 62, 63), (67, 66, 65)),
        "right_eye": Aperture((68, 72), (69, 70, 71), (75, 74, 73)),
        "mouth": Aperture((76, 82), (89, 90, 91), (95, 94, 93)),
    },
    29: {
        "left_eye": Aperture((8, 10), (12,), (13,)),
        "right_eye": Aperture((11, 9), (14,), (15,)),
        "mouth": Aperture((22, 23), (25,), (26,)),
    },
}


def apertures(scheme: Scheme) -> dict[str, Aperture]:
    """The eyes and the mouth by name, if the scheme is a built-in one that has lids and inner lips."""
    return _BY_SIZE.get(scheme.size, {}) if BUILT_IN.get(scheme.size) == scheme else {}


def facing_points(scheme: Scheme) -> np.ndarray:
    """The `[pairs, 2]` upper and lower points that face one another across the eyes and the mouth."""
    pairs = [pair for each in apertures(scheme).values() for pair in zip(each.upper, each.lower, strict=True)]
    return np.array(pairs, int).reshape(-1, 2)


def opening(points: np.ndarray, aperture: Aperture) -> float:
    """The mean gap over the width. For an eye, that is the eye aspect ratio."""
    left, right = points[list(aperture.corners)]
    gaps = np.linalg.norm(points[list(aperture.upper)] - points[list(aperture.lower)], axis=1)
    return float(gaps.mean() / max(np.linalg.norm(left - right), 1e-6))
