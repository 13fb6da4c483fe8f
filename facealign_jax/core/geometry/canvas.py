"""The canvas: the small grey square around a face that every method works on, whatever the photo's size."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real

from facealign_jax.core.geometry.crops import Image, area_crop, scale_gradient
from facealign_jax.core.geometry.similarity import Box, Shape, Similarity, box_frame, extent, similarity

# The canvas's side, and that of the box in its middle.
CANVAS_PX, BOX_PX = 176, 96
_CENTRE = (CANVAS_PX - 1) / 2
# An image whose brightest pixel is below this is faint, in the range from 0 to 1 too.
_FAINT_PEAK = 0.5

Canvas = Real[Array, f"{CANVAS_PX} {CANVAS_PX}"]


def canvas_frame(box: Box) -> Similarity:
    """Takes canvas pixels to image pixels, so that the box is `BOX_PX` wide in the canvas's middle."""
    frame = box_frame(box)
    return similarity(frame.a / BOX_PX, shift=frame(jnp.full(2, -_CENTRE / BOX_PX)))


def place_in_box(shape: Shape) -> Shape:
    """A shape in face units, filling the canvas's box."""
    return shape * BOX_PX + _CENTRE


def draw_canvas(image: Image, to_image: Similarity) -> Float[Array, "side side"]:
    """Draws the canvas, scaled so that its brightest pixels are near 255 whatever the image's range."""
    # A box may be somewhat larger than its image; past that, the filter stops widening.
    max_shrink = 1.2 * max(image.shape[:2]) / BOX_PX
    canvas = area_crop(image, to_image, CANVAS_PX, max_shrink)
    # Every sixth pixel tells the range well enough.
    peak = jax.lax.stop_gradient(jnp.abs(canvas[::6, ::6]).max())
    # Scaling a faint image up would scale its gradient up as well, and without limit.
    canvas = scale_gradient(canvas, jnp.minimum(peak / _FAINT_PEAK, 1) ** 4)
    return canvas * (255 / jnp.where(peak > 1e-20, peak, 1))


def paste_occluder(
    key: PRNGKeyArray, canvas: Canvas, background: Canvas, shape: Shape, chance: ArrayLike
) -> tuple[Canvas, Bool[Array, " landmarks"]]:
    """With the given chance, covers part of the face with an oval or oblong of the face-free `background`.

    Returns the canvas, and which points are covered.
    """
    used, where, turn, rounded, *draws = jax.random.uniform(key, (8,))
    size = box_frame(extent(shape)).a
    # In face sizes: its centre is within 0.15 of some point, and its half sides are from 0.14 to 0.44.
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
