"""Re-cropping: the face, turned upright and brought to one size, as a feature's dense map."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.features import FEATURES
from facealign_jax.features.feature import Crop, DenseMap
from facealign_jax.fusion import stored
from facealign_jax.geometry.canvas import BOX_PX, Canvas
from facealign_jax.geometry.crops import average_pool, quick_mean, warp
from facealign_jax.geometry.similarity import Similarity
from facealign_jax.pytrees import settings


def recrop(canvas: Canvas, pose: Similarity, face_px: int, size: int) -> Crop:
    """A crop of zero mean and unit variance around the face that `pose` takes from face units to the canvas."""
    shrink = max(1, int(BOX_PX / face_px + 0.3))
    corner, step = pose(jnp.full(2, -(size - 1) / 2 / face_px)), face_px * shrink
    to_shrunk = Similarity(pose.a / step, pose.b / step, (corner - (shrink - 1) / 2) / shrink)
    canvas = canvas.astype(jnp.float32)
    crop = warp(stored(average_pool(canvas, shrink)) if shrink > 1 else canvas, to_shrunk, size)
    crop -= quick_mean(crop)
    return crop * jax.lax.rsqrt(quick_mean(crop**2) + 1)


@settings
class View:
    """How one stage looks at the face.

    Attributes:
        feature: A name in `FEATURES`.
        face_px: The face's size in the crop.
        cell_px: The width of a descriptor's cell in the crop, an even number.
        reach: The side of the square that points may roam in, in face units.
    """

    feature: str
    face_px: int
    cell_px: int
    reach: float

    @property
    def stride(self) -> int:
        return self.cell_px // 2

    def dense_map(self, canvas: Canvas, pose: Similarity) -> DenseMap:
        # Descriptors reach four entries from their point, the blur one more, and the gradient one pixel.
        size = (round(self.reach * self.face_px / self.stride) + 10) * self.stride + 2
        crop = recrop(canvas, pose, self.face_px, size)
        return stored(FEATURES[self.feature].dense_map(crop, self.stride))

    def describe(self, dense_map: DenseMap, points: Float[Array, "*points 2"]) -> Array:
        """One descriptor for each point in face units."""
        in_map = points.reshape(-1, 2) * (self.face_px / self.stride) + (len(dense_map) - 1) / 2
        return FEATURES[self.feature].describe(dense_map, in_map).reshape(*points.shape[:-1], -1)
