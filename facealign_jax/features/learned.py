"""A learned feature: a small convolutional pyramid, whose finest level is the dense map.

It reads orientation histograms and not pixels. With a few thousand faces and minutes of training, learning
edges from nothing costs more than it gains.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.features.feature import Crop, DenseMap, gather_window
from facealign_jax.features.sift import ROOT_SIFT
from facealign_jax.features.view import recrop
from facealign_jax.fusion import stored
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.crops import average_pool
from facealign_jax.geometry.similarity import Similarity
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.layers import Keys, Planes, convolve, double_size, fold_blocks, random_linear
from facealign_jax.solvers.ridge import Linear

# In a config of the papers' methods, this names the default model's finest view.
LEARNED_FEATURE = "learned"

_STRIDE = 4
# The pixels that the histograms lose on each side.
_BORDER = 3
# Four histograms of eight directions, and the brightness.
_INPUTS = 33


@record
class Level:
    """`entry` reads the finer level, `blocks` are residual, and `context` reads the coarser level back."""

    entry: Linear
    blocks: tuple[Linear, ...]
    context: Linear | None


@record
class LearnedView:
    """As `View`, with weights in place of a feature's name.

    Attributes:
        crop_px: The crop's side, a multiple of 16.
        grid: A descriptor is this many entries of the map wide and high.
    """

    levels: tuple[Level, ...]
    face_px: int = static()
    crop_px: int = static()
    grid: int = static()

    def dense_map(self, canvas: Canvas, pose: Similarity) -> DenseMap:
        crop = recrop(canvas, pose, self.face_px, self.crop_px + 2 * _BORDER)
        return stored(_pyramid(self.levels, _inputs(crop), stride=1))

    def describe(self, dense_map: DenseMap, points: Float[Array, "*points 2"]) -> Array:
        in_map = points.reshape(-1, 2) * (self.face_px / _STRIDE) + (len(dense_map) - 1) / 2
        return gather_window(dense_map, in_map, self.grid).reshape(*points.shape[:-1], -1)


def _inputs(crop: Crop) -> Planes:
    """They have about zero mean and unit variance."""
    histograms = fold_blocks(ROOT_SIFT.dense_map(crop, _STRIDE // 2), 2)
    brightness = average_pool(crop[_BORDER:-_BORDER, _BORDER:-_BORDER], _STRIDE)
    return jnp.concatenate([6 * (histograms - 0.2), brightness[..., None]], axis=-1)


def _pyramid(levels: tuple[Level, ...], planes: Planes, stride: int) -> Array:
    level = levels[0]
    planes = jax.nn.relu(convolve(level.entry, planes, stride))
    for block in level.blocks:
        planes = jax.nn.relu(planes + convolve(block, planes))
    if level.context is None:
        return planes
    return jax.nn.relu(planes + double_size(level.context(_pyramid(levels[1:], planes, stride=2))))


def random_levels(keys: Keys, levels: int, channels: int, depth: int) -> tuple[Level, ...]:
    """The nth has n times `channels`. The finest reads the inputs one entry at a time, as they are so many."""
    widths = [_INPUTS, *(channels * (level + 1) for level in range(levels))]
    pyramid = []
    for level, width in enumerate(widths[1:]):
        entry = random_linear(keys, (9 if level else 1) * widths[level], width)
        blocks = tuple(random_linear(keys, 9 * width, width, 0.5) for _ in range(depth))
        context = random_linear(keys, widths[level + 2], width, 0.7) if level + 1 < levels else None
        pyramid.append(Level(entry, blocks, context))
    return tuple(pyramid)
