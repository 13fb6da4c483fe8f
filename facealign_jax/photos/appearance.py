"""Comparing small pictures: of faces, to tell people apart, and of frames, to find the cuts."""

import cv2
import numpy as np

from facealign_jax.data.pixels import to_rgb

_PATCH_PX = 16
_OVERSAMPLING = 3
# In grey levels. It keeps the noise of dark pixels out of logarithms and ratios.
_FLOOR = 8
_COLOUR_WEIGHT = 8
# A face is the same one, with something newly in front of it, if this share of it changed by under 7%.
_UNCHANGED_SHARE, _UNCHANGED = 0.4, 0.07

_THUMBNAIL_PX = (80, 48)
_BLOCK_PX = 16
# How far a block may move between frames, as in a fast pan.
_SEARCH_PX = 20
# In grey levels: a smaller spread is no texture, and a darker border is a black bar.
_FLAT_SPREAD, _BLACK = 4, 24
_MATCH_CORRELATION = 0.85
# In one shot, at least this share of the textured blocks is found again.
_SAME_SHOT_SHARE = 0.25


def face_patch(image: np.ndarray, points: np.ndarray, mean_shape: np.ndarray) -> np.ndarray:
    """A small RGB crop, warped so that the points come near the mean shape."""
    to_image = np.linalg.lstsq(np.c_[mean_shape, np.ones(len(points))], points, rcond=None)[0].T
    side = _PATCH_PX * _OVERSAMPLING
    to_face = np.array([[1 / side, 0, -0.5], [0, 1 / side, -0.5], [0, 0, 1]])
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    matrix = to_image @ to_face
    crop = cv2.warpAffine(image, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return to_rgb(cv2.resize(crop, (_PATCH_PX, _PATCH_PX), interpolation=cv2.INTER_AREA))


def patch_distances(patches: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """How far each of the patches is from one, in shading and colour, whatever the exposure.

    One face in neighbouring frames gives about 0.2, and two people give about 1.5.
    """
    pixels = np.concatenate([patches, patch[None]]).astype(np.float32) + _FLOOR
    brightness = np.log(pixels.mean(3))
    shading = brightness - np.stack([cv2.GaussianBlur(each, (0, 0), _PATCH_PX / 8) for each in brightness])
    shading /= np.linalg.norm(shading, axis=(1, 2), keepdims=True) + 1e-6
    chromaticity = pixels / pixels.sum(3, keepdims=True)
    squares = (shading[:-1] - shading[-1]) ** 2
    squares += ((chromaticity[:-1] - chromaticity[-1]) ** 2).sum(3) * (_COLOUR_WEIGHT / _PATCH_PX) ** 2
    return np.sqrt(squares.sum((1, 2)))


def is_partly_unchanged(patch: np.ndarray, other: np.ndarray) -> bool:
    changes = np.abs(np.log((patch + float(_FLOOR)) / (other + float(_FLOOR)))).max(2)
    return bool(np.mean(changes < _UNCHANGED) > _UNCHANGED_SHARE)


def thumbnail(image: np.ndarray) -> np.ndarray | None:
    """A small RGB copy, or `None` for a blank frame, which belongs to no shot."""
    step = max(1, min(image.shape[:2]) // (4 * _THUMBNAIL_PX[1]))
    small = to_rgb(cv2.resize(image[::step, ::step], _THUMBNAIL_PX, interpolation=cv2.INTER_AREA))
    return small if _spread(small) > 1 else None


def is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether neither thumbnail has much of what the other shows, even if moved or lit otherwise."""
    if cv2.matchTemplate(before, after, cv2.TM_CCOEFF_NORMED)[0, 0] > 0.97:  # nearly the same picture
        return False
    x, y, width, height = cv2.boundingRect((np.maximum(before, after).max(2) > _BLACK).astype(np.uint8))
    if min(width, height) >= _BLOCK_PX + 2:  # the edges of black bars would match across any cut
        inside = np.s_[y + 1 : y + height - 1, x + 1 : x + width - 1]
        before, after = (cv2.resize(each[inside], _THUMBNAIL_PX) for each in (before, after))
    return max(_share_found(before, after), _share_found(after, before)) < _SAME_SHOT_SHARE


def _share_found(source: np.ndarray, target: np.ndarray) -> float:
    """Of the source's textured blocks, the share that the target has nearby."""
    found = []
    for top in range(0, source.shape[0], _BLOCK_PX):
        for left in range(0, source.shape[1], _BLOCK_PX):
            block = source[top : top + _BLOCK_PX, left : left + _BLOCK_PX]
            rows, columns = (slice(max(0, i - _SEARCH_PX), i + _BLOCK_PX + _SEARCH_PX) for i in (top, left))
            if _spread(block) > _FLAT_SPREAD:
                correlations = cv2.matchTemplate(target[rows, columns], block, cv2.TM_CCOEFF_NORMED)
                found.append(correlations.max() > _MATCH_CORRELATION)
    return float(np.mean(found)) if found else 1


def _spread(pixels: np.ndarray) -> float:
    return float(cv2.meanStdDev(pixels)[1].max())
