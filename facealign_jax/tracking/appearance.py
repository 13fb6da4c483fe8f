"""What a face looks like, coarsely. It tells the people in one shot apart, and is no face recognition."""

import cv2
import numpy as np

from facealign_jax.media.pixels import to_rgb

_SIDE = 16
_OVERSAMPLING = 3
# In grey levels. It keeps the noise of dark pixels out of logarithms and ratios.
_FLOOR = 8
_COLOUR_WEIGHT = 8
# A face is the same one, with something newly in front of it, if this share of it changed by under 7%.
_UNCHANGED_SHARE, _UNCHANGED = 0.4, 0.07


def face_patch(image: np.ndarray, points: np.ndarray, mean_shape: np.ndarray) -> np.ndarray:
    """A small RGB crop, warped so that the points come near the mean shape."""
    to_image = np.linalg.lstsq(np.c_[mean_shape, np.ones(len(points))], points, rcond=None)[0].T
    side = _SIDE * _OVERSAMPLING
    to_face = np.array([[1 / side, 0, -0.5], [0, 1 / side, -0.5], [0, 0, 1]])
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    crop = cv2.warpAffine(
        image, to_image @ to_face, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return to_rgb(cv2.resize(crop, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))


def distances(patches: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """How far each of the patches is from one, in shading and colour, whatever the exposure.

    One face in neighbouring frames gives about 0.2, and two people give about 1.5.
    """
    pixels = np.concatenate([patches, patch[None]]).astype(np.float32) + _FLOOR
    brightness = np.log(pixels.mean(3))
    shading = brightness - np.stack([cv2.GaussianBlur(each, (0, 0), _SIDE / 8) for each in brightness])
    shading /= np.linalg.norm(shading, axis=(1, 2), keepdims=True) + 1e-6
    chromaticity = pixels / pixels.sum(3, keepdims=True)
    squares = (shading[:-1] - shading[-1]) ** 2
    squares += ((chromaticity[:-1] - chromaticity[-1]) ** 2).sum(3) * (_COLOUR_WEIGHT / _SIDE) ** 2
    return np.sqrt(squares.sum((1, 2)))


def is_partly_unchanged(patch: np.ndarray, other: np.ndarray) -> bool:
    changes = np.abs(np.log((patch + float(_FLOOR)) / (other + float(_FLOOR)))).max(2)
    return bool(np.mean(changes < _UNCHANGED) > _UNCHANGED_SHARE)
