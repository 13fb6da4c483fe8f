"""Finding the cuts in a video, by block matching on thumbnails."""

import cv2
import numpy as np

from facealign_jax.media.pixels import to_rgb

_THUMBNAIL_PX = (80, 48)
_BLOCK_PX = 16
# How far a block may move between frames, as in a fast pan.
_SEARCH_PX = 20
# In grey levels: a smaller spread is no texture, and a darker border is a black bar.
_FLAT, _BLACK = 4, 24
_MATCH_CORRELATION = 0.85
# In one shot, at least this share of the textured blocks is found again.
_SAME_SHOT_SHARE = 0.25


def thumbnail(image: np.ndarray) -> np.ndarray | None:
    """A small RGB copy, or `None` for a blank frame, which belongs to no shot."""
    step = max(1, min(image.shape[:2]) // (4 * _THUMBNAIL_PX[1]))
    small = to_rgb(cv2.resize(image[::step, ::step], _THUMBNAIL_PX, interpolation=cv2.INTER_AREA))
    return small if _spread(small) > 1 else None


def is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether neither thumbnail has much of what the other shows, even if moved or lit otherwise."""
    if cv2.matchTemplate(before, after, cv2.TM_CCOEFF_NORMED)[0, 0] > 0.97:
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
            if _spread(block) > _FLAT:
                correlations = cv2.matchTemplate(target[rows, columns], block, cv2.TM_CCOEFF_NORMED)
                found.append(correlations.max() > _MATCH_CORRELATION)
    return float(np.mean(found)) if found else 1


def _spread(pixels: np.ndarray) -> float:
    return float(cv2.meanStdDev(pixels)[1].max())
