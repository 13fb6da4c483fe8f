"""The built-in landmark schemes, and choosing one for a data set."""

import numpy as np

from facealign_jax.geometry.schemes import Indices, Scheme, subset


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

BUILT_IN = {
    scheme.size: scheme
    for scheme in (
        *(subset(BIOID_20, BIOID_20.inner), BIOID_20, COFW_29),
        *(subset(IBUG_68, IBUG_68.inner), IBUG_68, WFLW_98, HELEN_194),
    )
}

# In face units. Real data passes, and shuffles of its points fail.
_MOST_ASYMMETRY = 0.12


def scheme_for(shapes: np.ndarray) -> Scheme:
    """The built-in scheme that these `[faces, points, 2]` follow, or one that claims nothing about them.

    The number of points proves nothing, so the typical shape must be symmetric in the way the scheme says.
    """
    scheme = BUILT_IN.get(shapes.shape[1])
    if scheme is None:
        return Scheme(shapes.shape[1])
    shape = typical_shape(shapes)
    left, right = (shape[list(eye)].mean() for eye in scheme.eyes)
    fits = abs(left - right) > 0.25 and abs(abs(left) - abs(right)) < 0.15
    if scheme.mirror:
        mirrored = shape[list(scheme.mirror)].conj()
        turn = np.exp(1j * np.angle(np.vdot(mirrored, shape)))
        fits &= np.abs(mirrored * turn - shape).mean() < _MOST_ASYMMETRY
    return scheme if fits else Scheme(shapes.shape[1])


def typical_shape(shapes: np.ndarray) -> np.ndarray:
    """The median as `x + iy`, around 0 and about one unit wide. It ignores missing points and turned faces."""
    points = shapes @ [1, 1j]
    points -= np.nanmean(points, axis=1, keepdims=True)
    points /= np.nanstd(points, axis=1, keepdims=True)
    points[:, np.isnan(points).all(0)] = 0
    median = np.nanmedian(points.real, axis=0) + 1j * np.nanmedian(points.imag, axis=0)
    return 0.38 * median / (median.std() + 1e-9)
