"""Linear maps and the layers of small networks. A layer's weights are one matrix, which Muon optimises."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.core.kernels import mean_last
from facealign_jax.core.platforms import by_platform
from facealign_jax.core.pytrees import record

KeyStream = Iterator[PRNGKeyArray]
Planes = Float[Array, "rows columns channels"]

# A map of up to so many rows is convolved by slices on a CPU.
_SMALL_MAP = 8


@record
class Linear:
    """`x → x W + b`."""

    weights: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return x @ self.weights + jnp.expand_dims(self.bias, range(x.ndim - 1))


@record
class LowRank:
    """A `Linear` as two thin factors, which are quicker to read."""

    squeeze: Float[Array, "inputs rank"]
    expand: Linear

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return self.expand(x @ self.squeeze)


def key_stream(key: PRNGKeyArray) -> KeyStream:
    while True:
        key, drawn = jax.random.split(key)
        yield drawn


def random_linear(keys: KeyStream, inputs: int, outputs: int, gain: float = 2**0.5) -> Linear:
    """Draws a layer. The default gain keeps the signal's size through a ReLU (He et al., 2015)."""
    weights = gain / inputs**0.5 * jax.random.normal(next(keys), (inputs, outputs), jnp.float32)
    return Linear(weights, jnp.zeros(outputs, jnp.float32))


def convolve(layer: Linear, planes: Planes, stride: int = 1) -> Array:
    """Applies the layer to each square window that is the size of its input, with zeros past the border."""
    channels = planes.shape[-1]
    side = math.isqrt(len(layer.weights) // channels)
    if side == 1:
        return layer(planes[::stride, ::stride])
    kernel = layer.weights.reshape(side, side, channels, -1)
    layout, steps = ("NHWC", "HWIO", "NHWC"), (stride, stride)

    def plain(planes: Planes, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(planes[None], kernel, steps, "SAME", dimension_numbers=layout)[0]

    def by_windows(planes: Planes, kernel: Array) -> Array:
        padding = jax.lax.padtype_to_pads(planes.shape[:2], (side, side), steps, "SAME")
        padded = jnp.pad(planes, (*padding, (0, 0)))
        rows, columns = (length - side + 1 for length in padded.shape[:2])
        windows = [
            jax.lax.slice(padded, (y, x, 0), (y + rows, x + columns, channels), (*steps, 1))
            for y in range(side)
            for x in range(side)
        ]
        return jnp.concatenate(windows, axis=-1) @ kernel.reshape(layer.weights.shape)

    # A CPU's own convolution is slow on small maps, and so is its gradient with a stride.
    is_slow = stride > 1 or len(planes) <= _SMALL_MAP
    products = by_platform(planes, kernel, cpu=by_windows if is_slow else plain, plain=plain)
    return products + layer.bias[None, None]


def space_to_depth(planes: Planes, side: int) -> Array:
    """Turns each `side` x `side` block of entries into the channels of one."""
    rows, columns = (length // side for length in planes.shape[:2])
    return planes.reshape(rows, side, columns, side, -1).swapaxes(1, 2).reshape(rows, columns, -1)


def upsample(planes: Planes) -> Array:
    """Doubles the height and the width, by repeating entries."""
    return planes.repeat(2, axis=0).repeat(2, axis=1)


def rms_norm(vectors: Array) -> Array:
    """Scales the last axis to a mean square of 1."""
    return vectors * jax.lax.rsqrt(mean_last(vectors**2) + 1e-4)[..., None]
