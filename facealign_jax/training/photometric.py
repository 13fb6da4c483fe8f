"""Photometric augmentation. Each function takes a key, a canvas and an amount."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import CANVAS_PX

Picture = Float[Array, "side side"]

_STEPS = np.arange(CANVAS_PX, dtype=np.float32)
# Windows of one table cost far less than new random numbers.
_GRAIN = np.random.RandomState(0).normal(size=(2 * CANVAS_PX, 2 * CANVAS_PX)).astype(np.float32)
_COSINES = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5))
_BLOCK_DCT = np.kron(np.eye(CANVAS_PX // 8), _COSINES / np.linalg.norm(_COSINES, axis=1)[:, None]).astype(
    "f4"
)


def blur(key: PRNGKeyArray, canvas: Picture, chance: Array) -> Picture:
    """Blurs with a Gaussian, as a small or unfocused face is."""
    chosen, amount = jax.random.uniform(key, (2,))

    return jax.lax.cond(chosen < chance, lambda: _gaussian(canvas, 0.5 + 1.2 * amount**2), lambda: canvas)


def shrink(key: PRNGKeyArray, canvas: Picture, chance: Array) -> Picture:
    """Blurs away all that a face of 12 to 30 pixels doesn't show."""
    chosen, amount = jax.random.uniform(key, (2,))
    return jax.lax.cond(chosen < chance, lambda: _gaussian(canvas, 1.7 + 2.5 * amount**2), lambda: canvas)


def relight(key: PRNGKeyArray, canvas: Picture, amount: Array) -> Picture:
    """Applies another tone curve, and light from one side."""
    curve, *slope = amount * jax.random.uniform(key, (3,), minval=-1, maxval=1)
    ramp = np.linspace(-1, 1, CANVAS_PX, dtype=np.float32)
    toned = canvas * (1 + curve * (1 - canvas / 255))
    return toned * jnp.exp(slope[0] * ramp)[None, :] * jnp.exp(slope[1] * ramp)[:, None]


def add_noise(key: PRNGKeyArray, canvas: Picture, chance: Array) -> Picture:
    """Adds Gaussian noise, as a sensor has in the dark."""
    chosen, amount, *corner = jax.random.uniform(key, (4,))
    grain = jax.lax.dynamic_slice(_GRAIN, [(CANVAS_PX * share).astype(int) for share in corner], canvas.shape)
    return canvas + (chosen < chance) * 14 * amount * grain


def compress(key: PRNGKeyArray, canvas: Picture, chance: Array) -> Picture:
    """Rounds each 8 x 8 block's cosine coefficients as JPEG does, the high ones most coarsely."""
    chosen, amount = jax.random.uniform(key, (2,))
    steps = (4 + 36 * amount**2) * (1 + np.add.outer(_STEPS % 8, _STEPS % 8) / 3)

    def compressed() -> Picture:
        return _BLOCK_DCT.T @ (jnp.round(_BLOCK_DCT @ canvas @ _BLOCK_DCT.T / steps) * steps) @ _BLOCK_DCT

    return jax.lax.cond(chosen < chance, compressed, lambda: canvas)


def _gaussian(canvas: Picture, deviation: Array) -> Picture:
    kernel = jnp.exp(-0.5 * jnp.minimum(np.subtract.outer(_STEPS, _STEPS) ** 2 / deviation**2, 60))
    kernel /= kernel.sum(1, keepdims=True)
    return kernel @ canvas @ kernel.T


# By their names in `config.augment`, in the order in which they are applied.
PHOTOMETRIC = {"blur": blur, "lighting": relight, "noise": add_noise, "jpeg": compress, "small_faces": shrink}
