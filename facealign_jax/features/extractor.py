"""Feature extraction: the face, turned upright and brought to one size, as a feature's dense map."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.features import FEATURES
from facealign_jax.features.feature import Crop
from facealign_jax.geometry.canvas import BOX_PX, Canvas
from facealign_jax.geometry.crops import average_pool, image_mean, scale_gradient, warp
from facealign_jax.geometry.similarity import Similarity
from facealign_jax.kernels import DenseMap
from facealign_jax.pytrees import settings

# In the canvas's 255 levels. A face's deviation is several times this.
_FAINT_DEVIATION = 10


def recrop(canvas: Canvas, pose: Similarity, face_px: int, size: int) -> Crop:
    """Crops the face that `pose` takes from face units to the canvas, to zero mean and unit variance."""
    shrink = max(1, int(BOX_PX / face_px + 0.3))
    corner, step = pose(jnp.full(2, -(size - 1) / 2 / face_px)), face_px * shrink
    to_shrunk = Similarity(pose.a / step, pose.b / step, (corner - (shrink - 1) / 2) / shrink)
    crop = warp(average_pool(canvas.astype(jnp.float32), shrink), to_shrunk, size)
    crop -= image_mean(crop)
    variance = image_mean(crop**2)
    # Each normalisation from here on would multiply the gradient of a nearly flat crop.
    fading = jnp.minimum(variance / _FAINT_DEVIATION**2, 1) ** 2
    return scale_gradient(crop * jax.lax.rsqrt(variance + 1), fading)


@settings
class FeatureExtractor:
    """A feature, and the crop that it is computed on.

    Attributes:
        feature: A name in `FEATURES`.
        face_px: The face's size in the crop.
        cell_px: The width of a descriptor's cell in the crop, an even number.
        reach: The side of the square that points may roam in, in face units.
    """

    feature: Annotated[str, FEATURES]
    face_px: int
    cell_px: int
    reach: float

    @property
    def stride(self) -> int:
        return self.cell_px // 2

    def dense_map(self, canvas: Canvas, pose: Similarity) -> DenseMap:
        # Descriptors reach four entries from their point, the blur one more, and the gradient one pixel.
        size = (round(self.reach * self.face_px / self.stride) + 10) * self.stride + 2
        return FEATURES[self.feature].dense_map(recrop(canvas, pose, self.face_px, size), self.stride)

    def describe(self, dense_map: DenseMap, points: Float[Array, "*points 2"]) -> Array:
        """Gives one descriptor for each point in face units."""
        in_map = points.reshape(-1, 2) * (self.face_px / self.stride) + (len(dense_map) - 1) / 2
        return FEATURES[self.feature].describe(dense_map, in_map).reshape(*points.shape[:-1], -1)
