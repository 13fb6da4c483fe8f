"""Sampling kernels. Each has a plain form, and one with the same values that XLA runs faster on a CPU.

A position is `(x, y)` in an image's or a map's own entries. Past the border, the edge repeats.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from facealign_jax.core.platforms import by_platform

DenseMap = Float[Array, "rows rows channels"]
MapPoints = Float[Array, "points 2"]
Grids = Float[Array, "points side side channels"]


@jax.jit
def mean_last(values: Float[Array, "*rows values"]) -> Float[Array, "*rows"]:
    """Averages the last axis. On a CPU a product is one operation, where a mean is several."""
    shares = np.full(values.shape[-1], 1 / values.shape[-1], values.dtype)
    return by_platform(values, cpu=lambda values: values @ shares, plain=lambda values: values.mean(-1))


def take(values: Array, indices: Int[Array | np.ndarray, "*indices"], axis: int = 0) -> Array:
    """Indexes an axis without the bounds checks that keep a gather from being vectorised."""
    where = (slice(None),) * axis + (indices,)
    return values.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.jit
def sample_image(
    image: Real[Array, "height width"], x: Float[Array, "*points"], y: Float[Array, "*points"]
) -> Float[Array, "*points"]:
    """Interpolates an image bilinearly."""
    height, width = image.shape

    def flat(image: Array, x: Array, y: Array) -> Array:
        x, y = _stored(x), _stored(y)
        corner = _stored((jnp.floor(y) * width + jnp.floor(x)).astype(jnp.int32))
        return _blend_flat(_stored(image).ravel(), corner, width, x - jnp.floor(x), y - jnp.floor(y))

    x, y = jnp.clip(x, 0, width - 1.001), jnp.clip(y, 0, height - 1.001)
    return by_platform(image.astype(jnp.float32), x, y, cpu=flat, plain=_bilinear)


@functools.partial(jax.jit, static_argnums=(2, 3))
def sample_grids(dense_map: DenseMap, points: MapPoints, side: int, spacing: int = 1) -> Grids:
    """Interpolates a square grid around each point, with nodes `spacing` entries apart, kept inside the map."""
    width, _, channels = dense_map.shape
    steps = spacing * np.arange(side, dtype=np.int32)

    def plain(dense_map: Array, first: Array) -> Grids:
        x, y = first.T[:, :, None, None]
        return _bilinear(dense_map, x + steps[None, None, :], y + steps[None, :, None])

    def by_node(dense_map: Array, first: Array) -> Grids:
        (left, top), (right, down) = jnp.floor(first).T, (first - jnp.floor(first)).T[:, :, None, None]
        offsets = np.add.outer(steps * width, steps).reshape(1, -1)
        nodes = _stored((top * width + left).astype(jnp.int32)[:, None] + offsets)
        grids = _blend_flat(_stored(dense_map).reshape(width**2, -1), nodes, width, right, down)
        return _stored(grids).reshape(len(first), side, side, channels)

    def by_window(dense_map: Array, first: Array) -> Grids:
        # Adjacent nodes are read as one slice of the map's flattened rows.
        corners = _stored(jnp.floor(first).astype(jnp.int32) * np.array([[channels, 1]], np.int32))
        axes = jax.lax.GatherDimensionNumbers((1, 2), collapsed_slice_dims=(), start_index_map=(1, 0))
        rows, size = _stored(dense_map.reshape(width, -1)), (side + 1, (side + 1) * channels)
        windows = _stored(jax.lax.gather(rows, corners, axes, size, mode="promise_in_bounds"))
        right, down = (first - jnp.floor(first)).T[:, :, None, None]
        between_rows = (1 - down) * windows[:, :-1] + down * windows[:, 1:]
        grids = (1 - right) * between_rows[..., :-channels] + right * between_rows[..., channels:]
        return _stored(grids).reshape(len(first), side, side, channels)

    span = spacing * (side - 1)
    # Computed twice, a position could round to either side of a whole number, and so be a whole entry off.
    first = unfused(jnp.clip(points - span / 2, 0, width - span - 1.001))
    return by_platform(dense_map, first, cpu=by_window if spacing == 1 else by_node, plain=plain)


def unfused(array: Array) -> Array:
    """Returns the array, which a CPU then computes once, and not again inside the loop of each reader."""
    return by_platform(array, cpu=_stored, plain=lambda array: array)


def _bilinear(entries: Array, x: Array, y: Array) -> Array:
    left, top = jnp.floor(x).astype(jnp.int32), jnp.floor(y).astype(jnp.int32)
    right, down = (rest.reshape(rest.shape + (1,) * (entries.ndim - 2)) for rest in (x - left, y - top))
    upper, lower = ((1 - right) * entries[y, left] + right * entries[y, left + 1] for y in (top, top + 1))
    return (1 - down) * upper + down * lower


def _blend_flat(entries: Array, corner: Array, width: int, right: Array, down: Array) -> Array:
    """Blends the 2 x 2 blocks at flat indices. XLA vectorises one index array into shifted views."""
    upper = (1 - right) * take(entries, corner) + right * take(entries[1:], corner)
    lower = (1 - right) * take(entries[width:], corner) + right * take(entries[width + 1 :], corner)
    return (1 - down) * upper + down * lower


@jax.custom_jvp
def _stored(array: Array) -> Array:
    """Passes the array through a loop that never runs.

    A gather that is fused with its inputs runs as scalar code. XLA drops `optimization_barrier` before it
    fuses, but it doesn't fuse through a loop.
    """
    return jax.lax.while_loop(lambda _: jax.lax.optimization_barrier(False), jnp.negative, array)


_stored.defjvp(lambda arrays, tangents: (_stored(arrays[0]), tangents[0]))
