"""Augmenting a photo's border: hiding where a tight crop ends, and cutting faces as a camera's frame does."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from facealign_jax.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.geometry.similarity import Box, Shape, extent, outside
from facealign_jax.kernels import sample_image, take
from facealign_jax.training.photometric import Picture

# In a patch's pixels: the room that a trim leaves around the face, the most that it takes, and the fade's width.
_ROOM, _TRIM, _FADE = 12, 14, 24
# The largest share of a face that the frame cuts off.
_DEEPEST_CUT = 0.4
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)


def sample_trimmed(
    key: PRNGKeyArray,
    patch: Array,
    x: Array,
    y: Array,
    face: Box,
    bounds: Box,
    background: Canvas,
    chance: Array,
) -> Picture:
    """Samples the patch at `(x, y)`. With the given chance, the photo's `bounds` are first trimmed at random.

    Past them the edge repeats, and half the time fades into the background. A tight crop's border would
    otherwise give the face's place away.
    """
    chosen, fading, *shares = jax.random.uniform(key, (6,))
    trim = jnp.stack(shares) * jnp.clip(_OUTWARD * (bounds - face) - _ROOM, 0, _TRIM)
    left, top, right, bottom = jnp.where(chosen < chance, bounds - _OUTWARD * trim, _OUTWARD * 1e4)
    inner_x, inner_y = jnp.clip(x, left, right), jnp.clip(y, top, bottom)
    beyond = jnp.minimum((jnp.abs(x - inner_x) + jnp.abs(y - inner_y)) / _FADE, fading < 0.5)
    return (1 - beyond) * sample_image(patch, inner_x, inner_y) + beyond * background


def cut_by_frame(
    key: PRNGKeyArray, canvas: Picture, shape: Shape, chance: Array
) -> tuple[Picture, Bool[Array, " landmarks"]]:
    """With the given chance, ends the photo within the face on one side, and repeats its edge as `predict` does.

    Returns the canvas, and which points are cut off.
    """
    chosen, side, depth = jax.random.uniform(key, (3,))
    box, is_cut = extent(shape), (jnp.arange(4) == (4 * side).astype(int)) & (chosen < chance)
    inward = _DEEPEST_CUT * depth * jnp.tile(box[2:] - box[:2], 2)
    bounds = jnp.where(is_cut, box - _OUTWARD * inward, _OUTWARD * 1e4)

    def cut() -> Picture:
        left, top, right, bottom = jnp.clip(jnp.round(bounds), 0, CANVAS_PX - 1).astype(jnp.int32)
        steps = jnp.arange(CANVAS_PX, dtype=jnp.int32)
        return take(take(canvas, jnp.clip(steps, top, bottom)), jnp.clip(steps, left, right), axis=1)

    return jax.lax.cond(chosen < chance, cut, lambda: canvas), outside(shape, bounds)
