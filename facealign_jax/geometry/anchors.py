"""Tying one scheme's points to the nearest of another's, which holds however the head is turned."""

from typing import NamedTuple

import numpy as np

# In face units: a shape whose points are further from the mean shape's on average is that of a turned head.
_TURNED = 0.05


class Anchors(NamedTuple):
    """For each label, the index of the landmark that it follows, and its offset from that, or NaN if unknown."""

    landmarks: np.ndarray
    offsets: np.ndarray

    def on(self, shapes: np.ndarray) -> np.ndarray:
        """Where the labels are expected on shapes of those landmarks."""
        return shapes[..., self.landmarks, :] + self.offsets


def find_anchors(labels: np.ndarray, shapes: np.ndarray) -> Anchors:
    """Takes medians over faces. Both are `[faces, points, 2]` in face units, and NaN is a missing label."""
    landmarks, offsets = np.zeros(labels.shape[1], int), np.full(labels.shape[1:], np.nan)
    for point, known in enumerate(np.isfinite(labels[..., 0]).T):
        if known.any():
            own = labels[known, point, None] - shapes[known]
            landmarks[point] = np.median(np.linalg.norm(own, axis=-1), axis=0).argmin()
            offsets[point] = np.median(own[:, landmarks[point]], axis=0)
    return Anchors(landmarks, offsets)


def from_the_front(
    mean_shape: np.ndarray, labels: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces each turned head's shape by the mean shape, and takes its labels along by their anchors.

    Such a face's missing labels, which are those of its far side, get their usual places.
    """
    anchors = find_anchors(labels, shapes)
    is_turned = np.linalg.norm(shapes - mean_shape, axis=-1).mean(1)[:, None, None] > _TURNED
    moves = is_turned * (mean_shape - shapes)
    labels = np.where(is_turned & np.isnan(labels), anchors.on(shapes), labels)
    return labels + moves[:, anchors.landmarks], shapes + moves
