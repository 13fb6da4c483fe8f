"""What a feature is, and the steps that the features share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.geometry.crops import average_pool, binomial_blur
from facealign_jax.kernels import DenseMap, MapPoints, mean_last

Crop = Float[Array, "side side"]
Descriptors = Float[Array, "points values"]


class Feature(NamedTuple):
    """A descriptor in two halves.

    Attributes:
        dense_map: From a crop of unit variance and a stride in pixels to a map with one entry a stride,
            centred on the crop's centre. A descriptor's cell is two strides wide.
        describe: From that map and points in its own pixels to one descriptor a point.
    """

    dense_map: Callable[[Crop, int], DenseMap]
    describe: Callable[[DenseMap, MapPoints], Descriptors]


def orientation_histograms(crop: Crop, stride: int, bins: int, signed: bool) -> DenseMap:
    """The gradient's strength in each direction, averaged over a cell around each entry.

    A gradient is split between its two nearest directions by the parallelogram rule, which needs no
    arctangent, and so is quick and has a finite derivative on flat ground.
    """
    spacing = (2 if signed else 1) * math.pi / bins
    dx, dy = crop[1:-1, 2:] - crop[1:-1, :-2], crop[2:, 1:-1] - crop[:-2, 1:-1]

    def votes(angle: float) -> Array:
        cos, sin = round(math.cos(angle), 7), round(math.sin(angle), 7)
        along, across = dx * cos + dy * sin, jnp.abs(dy * cos - dx * sin)
        return jnp.maximum((along if signed else jnp.abs(along)) - across / math.tan(spacing), 0)

    return binomial_blur(jnp.stack([average_pool(votes(k * spacing), stride) for k in range(bins)], axis=-1))


def unit_length(vectors: Array, floor: float) -> Array:
    """Normalises the last axis. Vectors much shorter than `floor` stay short, so noise isn't amplified."""
    return vectors * jax.lax.rsqrt(vectors.shape[-1] * mean_last(vectors**2) + floor**2)[..., None]


def clipped_unit_length(vectors: Array) -> Array:
    """Normalises, clips and normalises again, as Lowe does, so that no one edge outweighs the rest."""
    return unit_length(jnp.minimum(unit_length(vectors, 0.05), 0.2), 0.05)
