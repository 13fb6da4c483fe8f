"""Steadying a still face's points, without holding back a face that moves."""

from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.face_boxes import extent
from facealign_jax.geometry.symmetry import distances_between
from facealign_jax.media.windows import box_size

# The lags that are clearly no noise. Noise mostly cancels over several points and frames, so theirs are smaller.
# In pixels for a 100 px face, of all points together and of a part such as the chin; in face sizes, of one point.
_FACE_LAG, _PART_LAG, _POINT_LAG = 0.4, 0.58, 0.015
# In pixels, noise grows only by about this power of the face's size.
_NOISE_GROWTH = 0.25
# In face sizes: the deviation of the Gaussian that makes a point's part.
_PART_WIDTH = 0.2
# The share of the way that a still point goes in a frame, and how sharply that rises toward a clear lag.
_STILL_GAIN, _SHARPNESS = 0.07, 6
# The shares of `lag` and of `motion` that are left a frame later. The latter carries a sway through its turns.
_LAG_KEPT, _MOTION_KEPT = 0.5, 0.9


class Steadied(NamedTuple):
    """The `points` that are shown, how far each has lately been behind, and from 0 to 1 how clearly it moves."""

    points: np.ndarray
    lag: np.ndarray
    motion: np.ndarray

    @classmethod
    def at(cls, points: np.ndarray) -> "Steadied":
        return cls(points, np.zeros_like(points), np.zeros(len(points), np.float32))

    def toward(self, found: np.ndarray) -> "Steadied":
        """Moves each point toward its new place: a little if that is within the noise, and fully if not."""
        moves, size = found - self.points, max(box_size(extent(found)), 1)
        lag, noise = _LAG_KEPT * self.lag + (1 - _LAG_KEPT) * moves, (size / 100) ** _NOISE_GROWTH
        parts = np.exp(-((distances_between(found, found) / (_PART_WIDTH * size)) ** 2) / 2)

        def evidence(vectors: np.ndarray, clear: float) -> np.ndarray:
            return np.minimum(np.linalg.norm(vectors, axis=-1) / clear, 1) ** _SHARPNESS

        of_face = evidence(np.median(lag, axis=0), _FACE_LAG * noise)
        of_part = evidence(parts @ lag / parts.sum(1, keepdims=True), _PART_LAG * noise)
        motion = np.maximum(np.maximum(of_face, of_part), _MOTION_KEPT * self.motion)
        gains = np.minimum(_STILL_GAIN + motion + evidence(moves, _POINT_LAG * size), 1)
        return Steadied(self.points + gains[:, None] * moves, lag, motion)
