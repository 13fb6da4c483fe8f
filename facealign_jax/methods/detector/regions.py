"""A *region* is a turned square around a face: its centre's x and y, its side, and its roll in radians."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.geometry.similarity import Shape, Similarity, extent, similarity

Region = Float[Array, "4"]
# From one region to another: the shift in the first one's axes and sides, the log of the scale, and the turn.
Offset = Float[Array, "4"]

# Boxes are on the same face if they share this much of the smaller one.
_SAME_FACE = 0.6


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


def upright_boxes(regions: Any) -> Any:
    """Gives the boxes that the regions would fill without their roll, for NumPy or JAX arrays."""
    centres, halves = regions[..., :2], regions[..., 2:3] / 2
    return regions.__array_namespace__().concatenate([centres - halves, centres + halves], axis=-1)


def on_same_face(boxes: Any, box: Any) -> Any:
    """Tells which of the boxes mostly cover this one or lie in it, for NumPy or JAX arrays."""
    shared = (boxes[:, 2:].clip(max=box[None, 2:]) - boxes[:, :2].clip(min=box[None, :2])).clip(min=0).prod(1)
    smaller = (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(max=(box[2:] - box[:2]).prod())
    return shared >= _SAME_FACE * smaller
