"""Landmark schemes: what each index means, the built-in ones, and choosing one for a data set."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from facealign_jax.core.geometry.similarity import as_complex
from facealign_jax.core.pytrees import settings

Indices = tuple[int, ...]
Masks = Bool[np.ndarray, "groups landmarks"]


@settings
class Scheme:
    """A set of landmarks. Left and right are the viewer's.

    Attributes:
        size: The number of points.
        mirror: For each point, the one that takes its place in a mirrored image.
        eyes: The points around the left and the right eye, whose means stand for the pupils.
        eye_corners: The outer corners of the left and the right eye.
        nose_tip: The points whose mean is the tip of the nose.
        mouth_corners: The left and the right one.
        inner: The points that are scored without the outline of the face.
        parts: Named groups that cover every point once. They are CFSS's facial parts (Eq. 9), and OSRD's
            elemental occlusion patterns.
        regions: Larger groups that cover every point once, each with a regressor of its own under `locality`.
    """

    size: int
    mirror: Indices = ()
    eyes: tuple[Indices, ...] = ()
    eye_corners: Indices = ()
    nose_tip: Indices = ()
    mouth_corners: Indices = ()
    inner: Indices = ()
    parts: tuple[tuple[str, Indices], ...] = ()
    regions: tuple[Indices, ...] = ()


def subset(scheme: Scheme, kept: Indices) -> Scheme:
    """The scheme of only these points, which must include the eyes, the nose's tip and the mouth's corners."""

    def renumber(points: Indices) -> Indices:
        return tuple(kept.index(point) for point in points if point in kept)

    return Scheme(
        size=len(kept),
        mirror=renumber(tuple(scheme.mirror[point] for point in kept)),
        eyes=tuple(map(renumber, scheme.eyes)),
        eye_corners=renumber(scheme.eye_corners),
        nose_tip=renumber(scheme.nose_tip),
        mouth_corners=renumber(scheme.mouth_corners),
    )


def part_masks(scheme: Scheme, mean_shape: np.ndarray) -> Masks:
    """Which points each part holds. A scheme that names none gets up to 16 by `_bisect`."""
    return _masks(scheme, [points for _, points in scheme.parts] or _bisect(mean_shape, 16))


def region_masks(scheme: Scheme, mean_shape: np.ndarray) -> Masks:
    """Which points each region holds. A scheme that names none gets up to 7 by `_bisect`."""
    return _masks(scheme, list(scheme.regions) or _bisect(mean_shape, 7))


def _bisect(shape: np.ndarray, count: int) -> list[Indices]:
    """Cuts the most spread-out group of points in two across its longer side, until there are `count`."""
    groups = [np.arange(len(shape))]
    while len(groups) < min(count, len(shape)):
        groups.sort(key=lambda group: (shape[group].var(0).sum() * len(group), len(group)))
        widest = groups.pop()
        along = shape[widest, shape[widest].var(0).argmax()]
        groups += np.array_split(widest[np.argsort(along, kind="stable")], 2)
    return [tuple(group) for group in groups]


def _masks(scheme: Scheme, groups: list[Indices]) -> Masks:
    return np.stack([np.isin(np.arange(scheme.size), group) for group in groups])


def _span(first: int, last: int) -> Indices:
    """From `first` to `last` inclusive, in either direction."""
    return tuple(range(first, last + 1) if first <= last else range(first, last - 1, -1))


IBUG_68 = Scheme(
    size=68,
    mirror=(
        *_span(16, 0),  # jaw
        *_span(26, 17),  # brows
        *(*_span(27, 30), *_span(35, 31)),  # nose
        *(*_span(45, 42), 47, 46, *_span(39, 36), 41, 40),  # eyes
        *(*_span(54, 48), *_span(59, 55)),  # outer lips
        *(*_span(64, 60), *_span(67, 65)),  # inner lips
    ),
    eyes=(_span(36, 41), _span(42, 47)),
    eye_corners=(36, 45),
    nose_tip=(30,),
    mouth_corners=(48, 54),
    inner=tuple(i for i in _span(17, 67) if i not in (60, 64)),
    parts=(
        ("left temple", _span(0, 2)),
        ("left jaw", _span(3, 6)),
        ("chin", _span(7, 9)),
        ("right jaw", _span(10, 13)),
        ("right temple", _span(14, 16)),
        ("left brow", _span(17, 21)),
        ("right brow", _span(22, 26)),
        ("nose bridge", _span(27, 29)),
        ("nose tip", (30, 33)),
        ("left nostril", (31, 32)),
        ("right nostril", (34, 35)),
        ("left eye", _span(36, 41)),
        ("right eye", _span(42, 47)),
        ("left of mouth", (48, 49, 50, 58, 59, 60, 61, 67)),
        ("middle of mouth", (51, 57, 62, 66)),
        ("right of mouth", (52, 53, 54, 55, 56, 63, 64, 65)),
    ),
    regions=(
        *(_span(0, 5), _span(6, 10), _span(11, 16)),  # outline
        *(_span(17, 21) + _span(36, 41), _span(22, 26) + _span(42, 47)),  # brows with their eyes
        *(_span(27, 35), _span(48, 67)),  # nose, mouth
    ),
)

BIOID_20 = Scheme(
    size=20,
    mirror=(1, 0, 3, 2, *_span(7, 4), *_span(13, 8), 14, 16, 15, 17, 18, 19),
    eyes=((0,), (1,)),
    eye_corners=(9, 12),
    nose_tip=(14,),
    mouth_corners=(2, 3),
    inner=tuple(i for i in range(20) if i not in (8, 13, 19)),  # without the temples and the chin
)

COFW_29 = Scheme(
    size=29,
    mirror=(
        *(1, 0, 3, 2, 6, 7, 4, 5),  # brows
        *(9, 8, 11, 10, 14, 15, 12, 13, 17, 16),  # eyes
        *(19, 18, 20, 21),  # nose
        *(23, 22, *_span(24, 28)),  # mouth and chin
    ),
    eyes=((16,), (17,)),
    eye_corners=(8, 9),
    nose_tip=(20,),
    mouth_corners=(22, 23),
)

WFLW_98 = Scheme(
    size=98,
    mirror=(
        *_span(32, 0),  # jaw
        *(*_span(46, 42), *_span(50, 47), *_span(37, 33), *_span(41, 38)),  # brows
        *(*_span(51, 54), *_span(59, 55)),  # nose
        *(*_span(72, 68), *_span(75, 73), *_span(64, 60), *_span(67, 65)),  # eyes
        *(*_span(82, 76), *_span(87, 83)),  # outer lips
        *(*_span(92, 88), *_span(95, 93)),  # inner lips
        *(97, 96),  # pupils
    ),
    eyes=((96,), (97,)),
    eye_corners=(60, 72),
    nose_tip=(54,),
    mouth_corners=(76, 82),
)

# Only which points belong to each eye is confirmed, and not their order.
HELEN_194 = Scheme(size=194, eyes=(_span(134, 153), _span(114, 133)))

_INNER = (subset(BIOID_20, BIOID_20.inner), subset(IBUG_68, IBUG_68.inner))
BUILT_IN = {scheme.size: scheme for scheme in (BIOID_20, COFW_29, IBUG_68, WFLW_98, HELEN_194, *_INNER)}

# In face units. Real data passes, and shuffles of its points fail.
_MOST_ASYMMETRY = 0.12
# In face units: the deviation of a whole face's points from their mean.
_USUAL_SPREAD = 0.38


def scheme_for(shapes: np.ndarray) -> Scheme:
    """The built-in scheme that these `[faces, points, 2]` follow, or one that claims nothing about them.

    The number of points proves nothing, so the typical shape must be symmetric in the way the scheme says.
    """
    scheme = BUILT_IN.get(shapes.shape[1])
    if scheme is None:
        return Scheme(shapes.shape[1])
    shape = typical_shape(shapes)
    left, right = (shape[list(eye)].mean() for eye in scheme.eyes)
    # The eyes lie apart, and about equally far from the middle.
    fits = abs(left - right) > 0.25 and abs(abs(left) - abs(right)) < 0.15
    if scheme.mirror:
        mirrored = shape[list(scheme.mirror)].conj()
        turn = np.exp(1j * np.angle(np.vdot(mirrored, shape)))
        fits &= np.abs(mirrored * turn - shape).mean() < _MOST_ASYMMETRY
    return scheme if fits else Scheme(shapes.shape[1])


def typical_shape(shapes: np.ndarray) -> np.ndarray:
    """The median as `x + iy`, around 0 and about one unit wide. It ignores missing points and turned faces."""
    points = as_complex(shapes)
    points -= np.nanmean(points, axis=1, keepdims=True)
    points /= np.nanstd(points, axis=1, keepdims=True)
    points[:, np.isnan(points).all(0)] = 0
    median = np.nanmedian(points.real, axis=0) + 1j * np.nanmedian(points.imag, axis=0)
    return _USUAL_SPREAD * median / (median.std() + 1e-9)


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
