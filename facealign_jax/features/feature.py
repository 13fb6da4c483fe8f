"""What a feature is, and the steps that the features share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.fusion import stored
from facealign_jax.geometry.crops import average_pool, binomial_blur, interpolate

Crop = Float[Array, "side side"]
DenseMap = Float[Array, "rows rows channels"]
MapPoints = Float[Array, "points 2"]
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


def gather_grid(dense_map: DenseMap, points: MapPoints, side: int) -> Array:
    """A `[points, side, side, channels]` grid around each point, interpolated bilinearly.

    The grid's nodes are a cell, or two entries, apart, so they share four weights.
    It stops at the map's border.
    """
    width, span = len(dense_map), (side - 1) * 2
    first = jnp.clip(points - span / 2, 0, width - span - 1.001)
    left, top = jnp.floor(first).T
    right, down = stored(first - jnp.floor(first)).T[:, :, None, None]
    steps = 2 * np.arange(side, dtype=np.int32)
    offsets = np.add.outer(steps * width, steps).reshape(1, -1)
    nodes = stored((top * width + left).astype(jnp.int32)[:, None] + offsets)
    grid = interpolate(dense_map.reshape(width**2, -1), nodes, width, right, down)
    return stored(grid).reshape(len(points), side, side, -1)


def gather_window(dense_map: DenseMap, points: MapPoints, side: int) -> Array:
    """As `gather_grid` for adjacent entries, which are read as one slice a point and not one by one."""
    width, _, channels = dense_map.shape
    first = jnp.clip(points - (side - 1) / 2, 0, width - side - 0.001)
    corners = stored(jnp.floor(first).astype(jnp.int32) * np.array([[channels, 1]], np.int32))
    # The map's rows are flat here, and a corner is (x, y).
    axes = jax.lax.GatherDimensionNumbers(offset_dims=(1, 2), collapsed_slice_dims=(), start_index_map=(1, 0))
    rows, size = stored(dense_map.reshape(width, -1)), (side + 1, (side + 1) * channels)
    windows = stored(jax.lax.gather(rows, corners, axes, size, mode="promise_in_bounds"))
    right, down = stored(first - jnp.floor(first)).T[:, :, None, None]
    between_rows = (1 - down) * windows[:, :-1] + down * windows[:, 1:]
    grid = (1 - right) * between_rows[..., :-channels] + right * between_rows[..., channels:]
    return stored(grid).reshape(len(points), side, side, channels)


def unit_length(vectors: Array, floor: float) -> Array:
    """Normalises the last axis. Vectors much shorter than `floor` stay short, so noise isn't amplified."""
    return vectors * jax.lax.rsqrt(vectors**2 @ jnp.ones((vectors.shape[-1], 1), vectors.dtype) + floor**2)


def clipped_unit_length(vectors: Array) -> Array:
    """Lowe's normalisation, which keeps one strong edge from outweighing the rest."""
    return unit_length(jnp.minimum(unit_length(vectors, 0.05), 0.2), 0.05)
