"""The detector's two networks. Both read RGB from 0 to 255, and hardly depend on its exposure.

A *region* is a turned square around a face: its centre's x and y, its side, and its roll in radians.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from facealign_jax.core.geometry.crops import average_pool, binomial_blur, pixel_grid, sample_planes
from facealign_jax.core.geometry.similarity import AnyArray, Scalar, Shape, Similarity, extent, similarity
from facealign_jax.core.kernels import mean_last
from facealign_jax.core.layers import (
    KeyStream,
    Linear,
    Planes,
    convolve,
    random_linear,
    space_to_depth,
    upsample,
)
from facealign_jax.core.pytrees import record

Region = Float[Array, "4"]
# From one region to another: the shift in the first one's axes and sides, the log of the scale, and the turn.
Offset = Float[Array, "4"]

Pixels = Real[Array, "height width 3"]

# In pixels: a cell of the proposal network, and the smallest and the largest face that it proposes.
CELL_PX, SMALLEST_PX, LARGEST_PX = 8, 11, 52
# The refinement network's crop, and the region in its middle.
CROP_PX, REGION_PX = 40, 26
_BLOCK_PX, _USUAL_PX = 4, 24
_FEATURES = _BLOCK_PX**2 + 4
# In grey levels. It keeps the noise of dark pixels from being scaled up without bound.
_FLOOR = 3


def region_of(shape: Shape, roll: Array) -> Region:
    """Gives the smallest square with that roll around the points."""
    box = extent(similarity(angle=-roll)(shape))
    centre = similarity(angle=roll)((box[:2] + box[2:]) / 2)
    return jnp.stack([*centre, (box[2:] - box[:2]).max(), roll])


def region_frame(region: Region) -> Similarity:
    """Takes the unit square around 0 to the region."""
    return similarity(region[2], region[3], region[:2])


def offset_between(region: Region, target: Region) -> Offset:
    turn = (target[3] - region[3] + jnp.pi) % (2 * jnp.pi) - jnp.pi
    return jnp.stack([*region_frame(region).inverse()(target[:2]), jnp.log(target[2] / region[2]), turn])


def moved(region: Region, offset: Offset) -> Region:
    """Inverts `offset_between`."""
    centre = region_frame(region)(offset[:2])
    return jnp.stack([*centre, region[2] * jnp.exp(offset[2]), region[3] + offset[3]])


def upright_boxes(regions: AnyArray) -> AnyArray:
    """Gives the boxes that the regions would fill without their roll, for NumPy or JAX arrays."""
    centres, halves = regions[..., :2], regions[..., 2:3] / 2
    return regions.__array_namespace__().concatenate([centres - halves, centres + halves], axis=-1)


@record
class Block:
    """A convolution that may halve the map, and residual ones after it."""

    entry: Linear
    residuals: tuple[Linear, ...]

    @classmethod
    def random(cls, keys: KeyStream, inputs: int, width: int, depth: int) -> Self:
        entry = random_linear(keys, 9 * inputs, width)
        return cls(entry, tuple(random_linear(keys, 9 * width, width, 0.5) for _ in range(depth)))

    def __call__(self, planes: Planes, stride: int) -> Array:
        planes = jax.nn.relu(convolve(self.entry, planes, stride))
        for layer in self.residuals:
            planes = jax.nn.relu(planes + convolve(layer, planes))
        return planes


class Proposals(NamedTuple):
    """For each cell: the logit that a face is there, its centre and side, and the cosine and sine of its roll."""

    logits: Float[Array, "rows columns"]
    squares: Float[Array, "rows columns 3"]
    directions: Float[Array, "rows columns 2"]

    def regions(self) -> Float[Array, "rows columns 4"]:
        rolls = jnp.arctan2(self.directions[..., 1:], self.directions[..., :1])
        return jnp.concatenate([self.squares, rolls], axis=-1)

    def peaks(self) -> Float[Array, "rows columns"]:
        """Gives the logits that no neighbour exceeds, and −∞ for the others."""
        highest = jax.lax.reduce_window(self.logits, -np.inf, jax.lax.max, (3, 3), (1, 1), "SAME")
        return jnp.where(self.logits >= highest, self.logits, -jnp.inf)


@record
class ProposalNetwork:
    """A feature pyramid of two levels, for an image whose sides are multiples of 16."""

    stem: Linear
    fine: Block
    coarse: Block
    context: Linear
    hidden: Linear
    head: Linear

    @classmethod
    def random(cls, keys: KeyStream, channels: tuple[int, ...]) -> Self:
        """`channels` are those at strides 4, 8 and 16."""
        stem, fine, coarse = channels
        head = random_linear(keys, fine, 6, 0.05)
        return cls(
            random_linear(keys, _FEATURES, stem),
            Block.random(keys, stem, fine, 1),
            Block.random(keys, fine, coarse, 1),
            random_linear(keys, coarse, fine, 0.7),
            random_linear(keys, fine, fine),
            Linear(head.weights, head.bias.at[0].set(-4)),  # few cells hold a face
        )

    def __call__(self, image: Pixels) -> Proposals:
        fine = self.fine(jax.nn.relu(self.stem(_describe_blocks(image))), stride=2)
        merged = jax.nn.relu(fine + upsample(self.context(self.coarse(fine, stride=2))))
        outputs = self.head(jax.nn.relu(self.hidden(merged)))
        sides = _USUAL_PX * jnp.exp(outputs[..., 3:4].clip(-2, 2))
        centres = cell_centres(*outputs.shape[:2]) + CELL_PX * outputs[..., 1:3]
        return Proposals(outputs[..., 0], jnp.concatenate([centres, sides], axis=-1), outputs[..., 4:])


@record
class RefinementNetwork:
    """Gives the logit that a crop shows an upright face, and the offset from the crop's region to the face's."""

    blocks: tuple[Block, ...]
    hidden: Linear
    head: Linear

    @classmethod
    def random(cls, keys: KeyStream, channels: tuple[int, ...]) -> Self:
        """`channels` are those of maps that are 10, 5 and 3 entries wide."""
        layers = zip((_FEATURES, *channels[:-1]), channels, (1, 1, 0), strict=True)
        return cls(
            tuple(Block.random(keys, *layer) for layer in layers),
            random_linear(keys, 9 * channels[-1], channels[-1]),
            random_linear(keys, channels[-1], 5, 0.05),
        )

    def __call__(self, crop: Pixels) -> tuple[Scalar, Offset]:
        planes = _describe_blocks(crop)
        for index, block in enumerate(self.blocks):
            planes = block(planes, stride=2 if index else 1)
        outputs = self.head(jax.nn.relu(self.hidden(planes.ravel())))
        return outputs[0], 0.25 * outputs[1:]


def cell_centres(rows: int, columns: int) -> Float[Array, "rows columns 2"]:
    return CELL_PX * pixel_grid(max(rows, columns))[:rows, :columns] + (CELL_PX - 1) / 2


def upright_crop(image: Pixels, region: Region) -> Pixels:
    """Cuts what the refinement network reads of a region."""
    return sample_planes(image, region_frame(region)((pixel_grid(CROP_PX) - (CROP_PX - 1) / 2) / REGION_PX))


def _describe_blocks(image: Pixels) -> Planes:
    """Gives each block's grey pattern, colour and contrast, all relative to its surroundings."""
    planes = image.astype(jnp.float32)
    grey = space_to_depth(mean_last(planes)[..., None], _BLOCK_PX)
    level = mean_last(grey)[..., None]
    brightness = _local_mean(level)
    pattern = grey - (3 * level + brightness) / 4
    contrast = jnp.sqrt(_local_mean(mean_last(pattern**2)[..., None])) + brightness / 50 + _FLOOR / 10
    colour, gain = average_pool(planes, _BLOCK_PX) - level, 4 / (brightness + _FLOOR)
    return jnp.concatenate([pattern / contrast, gain * colour, gain * contrast], axis=-1)


def _local_mean(plane: Planes) -> Planes:
    return binomial_blur(binomial_blur(jnp.pad(plane[..., 0], 2, mode="edge")))[..., None]
