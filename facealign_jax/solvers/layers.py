"""The layers of small networks. A layer's weights are one matrix, which is what Muon optimises."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.solvers.ridge import Linear

Keys = Iterator[PRNGKeyArray]
Planes = Float[Array, "rows columns channels"]


def key_stream(key: PRNGKeyArray) -> Keys:
    while True:
        key, drawn = jax.random.split(key)
        yield drawn


def random_linear(keys: Keys, inputs: int, outputs: int, gain: float = 2**0.5) -> Linear:
    """The default gain keeps the signal's size through a ReLU (He et al., 2015)."""
    weights = gain / inputs**0.5 * jax.random.normal(next(keys), (inputs, outputs), jnp.float32)
    return Linear(weights, jnp.zeros(outputs, jnp.float32))


def convolve(layer: Linear, planes: Planes, stride: int = 1) -> Array:
    """Applies the layer to each square window that is the size of its input, with zeros past the border."""
    channels = planes.shape[-1]
    side = math.isqrt(len(layer.weights) // channels)
    if side == 1:
        return layer(planes[::stride, ::stride])
    kernel = layer.weights.reshape(side, side, channels, -1)
    layout = ("NHWC", "HWIO", "NHWC")
    sums = jax.lax.conv_general_dilated(
        planes[None], kernel, (stride, stride), "SAME", dimension_numbers=layout
    )
    return sums[0] + layer.bias[None, None]


def fold_blocks(planes: Planes, side: int) -> Array:
    """Turns each `side` x `side` block of entries into the channels of one."""
    rows, columns = (length // side for length in planes.shape[:2])
    return planes.reshape(rows, side, columns, side, -1).swapaxes(1, 2).reshape(rows, columns, -1)


def double_size(planes: Planes) -> Array:
    return planes.repeat(2, axis=0).repeat(2, axis=1)


def unit_variance(vectors: Array) -> Array:
    """Scales the last axis to a mean square of 1."""
    size = vectors.shape[-1]
    return vectors * jax.lax.rsqrt(vectors**2 @ jnp.full((size, 1), 1 / size, vectors.dtype) + 1e-4)
