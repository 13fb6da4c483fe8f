"""A learned feature, whose dense map comes from a backbone. The built-in one is a convolutional pyramid."""

from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.core.config_keys import COUNT, WHOLE, Keys, Number, within
from facealign_jax.core.features import FEATURES, Crop, recrop
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.crops import average_pool
from facealign_jax.core.geometry.similarity import Shape, Similarity
from facealign_jax.core.kernels import DenseMap, sample_grids
from facealign_jax.core.layers import (
    Linear,
    Planes,
    convolve,
    key_stream,
    random_linear,
    space_to_depth,
    upsample,
)
from facealign_jax.core.pytrees import record, static
from facealign_jax.core.registry import Registry

_STRIDE = 4
# An entry of the map has four histograms of eight directions.
_HISTOGRAM_VALUES = 32
_DETAIL_GRID = 4
DETAIL_VALUES = 8 * _DETAIL_GRID**2


def fine_histograms(crop: Crop) -> DenseMap:
    """Gives RootSIFT's map, with an entry every two pixels, at about zero mean and unit variance."""
    return 6 * (FEATURES["root_sift"].dense_map(crop, _STRIDE // 2) - 0.2)


class Backbone:
    """The base of records that turn a crop into a dense map, which covers the crop without its `BORDER`.

    `KEYS` has the rules of the config keys that it reads.
    """

    KEYS: ClassVar[Keys] = {}
    BORDER: ClassVar[int] = 0

    @classmethod
    def random(cls, key: PRNGKeyArray, settings: ConfigDict) -> "Backbone":
        """Draws the weights that training starts from, for one stage's settings."""
        raise NotImplementedError

    def __call__(self, crop: Crop) -> DenseMap:
        raise NotImplementedError


@record
class Level:
    """`entry` reads the finer level, `blocks` are residual, and `context` reads the coarser level back."""

    entry: Linear
    blocks: tuple[Linear, ...]
    context: Linear | None


@record
class Pyramid(Backbone):
    """A feature pyramid, whose finest level is the map.

    It reads orientation histograms, since learning edges from nothing would take most of a short training.
    Beside them it reads each entry's mean brightness or, with `pixels`, all its pixels.
    """

    KEYS: ClassVar[Keys] = within("stages", {"levels": Number(1, 3, 1), "channels": COUNT, "depth": WHOLE})
    BORDER: ClassVar[int] = 3

    levels: tuple[Level, ...]
    pixels: bool = static(default=False)

    @classmethod
    def random(cls, key: PRNGKeyArray, settings: ConfigDict) -> "Pyramid":
        """Gives level n that many times `channels`. The finest reads the many inputs one entry at a time."""
        inputs = _HISTOGRAM_VALUES + (_STRIDE**2 if settings.pixels else 1)
        widths = [inputs, *(settings.channels * (level + 1) for level in range(settings.levels))]
        keys, levels = key_stream(key), []
        for level, width in enumerate(widths[1:]):
            entry = random_linear(keys, (9 if level else 1) * widths[level], width)
            blocks = tuple(random_linear(keys, 9 * width, width, 0.5) for _ in range(settings.depth))
            is_last = level + 1 == settings.levels
            context = None if is_last else random_linear(keys, widths[level + 2], width, 0.7)
            levels.append(Level(entry, blocks, context))
        return cls(tuple(levels), settings.pixels)

    def __call__(self, crop: Crop) -> DenseMap:
        inner = crop[self.BORDER : -self.BORDER, self.BORDER : -self.BORDER]
        inputs = [space_to_depth(fine_histograms(crop), 2), average_pool(inner, _STRIDE)[..., None]]
        if self.pixels:
            inputs.append(3 * (space_to_depth(inner[..., None], _STRIDE) - inputs[1])[..., 1:])
        return self._from_level(0, jnp.concatenate(inputs, axis=-1))

    def _from_level(self, index: int, planes: Planes) -> Array:
        level = self.levels[index]
        planes = jax.nn.relu(convolve(level.entry, planes, stride=2 if index else 1))
        for block in level.blocks:
            planes = jax.nn.relu(planes + convolve(block, planes))
        if level.context is None:
            return planes
        return jax.nn.relu(planes + upsample(level.context(self._from_level(index + 1, planes))))


BACKBONES: Registry[type[Backbone]] = Registry("backbone", pyramid=Pyramid)


@record
class LearnedExtractor:
    """As `FeatureExtractor`, with a backbone in place of a feature's name.

    Attributes:
        crop_px: The crop's side, a multiple of 16.
        grid: A descriptor is this many entries of the map wide and high.
    """

    backbone: Annotated[Backbone, BACKBONES]
    face_px: int = static()
    crop_px: int = static()
    grid: int = static()

    def crop(self, canvas: Canvas, pose: Similarity) -> Crop:
        return recrop(canvas, pose, self.face_px, self.crop_px + 2 * self.backbone.BORDER)

    def dense_map(self, canvas: Canvas, pose: Similarity) -> DenseMap:
        return self.backbone(self.crop(canvas, pose))

    def describe_detail(self, crop: Crop, points: Shape) -> Array:
        """Reads the fine histograms around each point, which are centred on it as the backbone's map can't be."""
        histograms = fine_histograms(crop)
        in_map = points * (self.face_px / (_STRIDE // 2)) + (len(histograms) - 1) / 2
        return sample_grids(histograms, in_map, _DETAIL_GRID).reshape(len(points), -1)

    def describe(self, dense_map: DenseMap, points: Float[Array, "*points 2"]) -> Array:
        scale = self.face_px * len(dense_map) / self.crop_px
        in_map = points.reshape(-1, 2) * scale + (len(dense_map) - 1) / 2
        return sample_grids(dense_map, in_map, self.grid).reshape(*points.shape[:-1], -1)
