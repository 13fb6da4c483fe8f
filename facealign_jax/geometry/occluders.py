"""Pasted occluders, for training and calibrating with points that are known to be covered."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from facealign_jax.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.geometry.similarity import Shape, box_frame, extent, similarity


def paste_occluder(
    key: PRNGKeyArray, canvas: Canvas, background: Canvas, shape: Shape, chance: ArrayLike
) -> tuple[Canvas, Bool[Array, " landmarks"]]:
    """With the given chance, covers part of the face with an oval or oblong of the face-free `background`.

    Returns the canvas, and which points are covered.
    """
    used, where, turn, rounded, *draws = jax.random.uniform(key, (8,))
    size = box_frame(extent(shape)).a
    centre = shape[(where * len(shape)).astype(int)] + size * 0.3 * (jnp.stack(draws[:2]) - 0.5)
    to_local = similarity(size, turn * jnp.pi, centre).inverse()
    half_width, half_height = (0.14 + 0.3 * draw for draw in draws[2:])

    def covers(x: Array, y: Array) -> Array:
        a, b, shift = to_local
        u, v = ((a * x - b * y + shift[0]) / half_width) ** 2, ((b * x + a * y + shift[1]) / half_height) ** 2
        return (used < chance) & (jnp.where(rounded < 0.6, u + v, jnp.maximum(u, v)) < 1)

    def paste() -> Canvas:
        steps = jnp.arange(CANVAS_PX, dtype=jnp.float32)
        return jnp.where(covers(steps[None, :], steps[:, None]), background.astype(canvas.dtype), canvas)

    return jax.lax.cond(used < chance, paste, lambda: canvas), covers(*shape.T)
