"""An image pyramid laid out as one picture, the *atlas*, so that one pass finds faces of all sizes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from facealign_jax.core.geometry.crops import average_pool
from facealign_jax.core.geometry.similarity import AnyArray
from facealign_jax.detector.networks import CELL_PX, LARGEST_PX, Pixels

# The black between two levels. Their corners and the atlas's sides are multiples of it.
_GAP_PX = 16
# A face under this size is left to the next finer level, if there is one.
_BLURRED_PX = 18


class AtlasLevel(NamedTuple):
    """Where a level lies in the atlas."""

    left: int
    top: int
    width: int
    height: int

    def slices(self, unit: int = 1) -> tuple[slice, slice]:
        """Gives its rows and columns, in pixels or in cells of `unit` pixels."""
        bottom, right = (-(-end // unit) for end in (self.top + self.height, self.left + self.width))
        return slice(self.top // unit, bottom), slice(self.left // unit, right)


class ImagePyramid(NamedTuple):
    """Each level is half the size of the one before. The second is beside the first, and the rest are below it."""

    levels: tuple[AtlasLevel, ...]

    @classmethod
    def of(cls, height: int, width: int) -> "ImagePyramid":
        """Lays out as many levels as a face needs that is half as large again as the image."""
        levels, left, top = [AtlasLevel(0, 0, width, height)], _padded(width) + _GAP_PX, 0
        while min(height, width) > LARGEST_PX / 1.5:
            height, width = height // 2, width // 2
            levels.append(AtlasLevel(left, top, width, height))
            left, top = (left + _padded(width) + _GAP_PX, top) if top else (left, _padded(height) + _GAP_PX)
        return cls(tuple(levels))

    @property
    def shape(self) -> tuple[int, int]:
        """The atlas's height and width."""
        rows, columns = zip(*(level.slices() for level in self.levels), strict=True)
        return _padded(max(each.stop for each in rows)), _padded(max(each.stop for each in columns))

    def atlas(self, image: Pixels) -> Pixels:
        atlas = jnp.zeros((*self.shape, 3), jnp.float32)
        for index, level in enumerate(self.levels):
            image = average_pool(image, 2) if index else image
            spans = zip(level.slices(), self.shape, strict=True)
            margins = [(own.start, side - own.stop) for own, side in spans]
            atlas += jnp.pad(image, (*margins, (0, 0)))
        return atlas

    def cell_levels(self) -> np.ndarray:
        """Gives the index of each cell's level, or −1 between the levels."""
        indices = np.full(np.floor_divide(self.shape, CELL_PX), -1, np.int32)
        for index, level in enumerate(self.levels):
            indices[level.slices(CELL_PX)] = index
        return indices

    def to_image(self, regions: AnyArray, levels: AnyArray) -> AnyArray:
        """Takes `[faces, 4]` regions from these levels to the first, as NumPy or JAX arrays."""
        rows = [(level.left, level.top, 2**index) for index, level in enumerate(self.levels)]
        numpy = regions.__array_namespace__()
        corners, scales = numpy.split(numpy.asarray(rows, numpy.float32)[levels], [2], axis=1)
        centres = (regions[:, :2] - corners + 0.5) * scales - 0.5
        return numpy.concatenate([centres, regions[:, 2:3] * scales, regions[:, 3:]], axis=1)


def worth_refining(regions: AnyArray, levels: AnyArray) -> AnyArray:
    """Tells which proposals lie in a level, and are not seen better in another."""
    return (levels == 0) | (levels > 0) & (regions[..., 2] >= _BLURRED_PX)


def _padded(length: int) -> int:
    return -(-length // _GAP_PX) * _GAP_PX
