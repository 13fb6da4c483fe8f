"""The canvas: the small grey square around a face that every method works on, whatever the photo's size."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from facealign_jax.geometry.crops import Image, area_crop, scale_gradient
from facealign_jax.geometry.similarity import Box, Shape, Similarity, box_frame, similarity

CANVAS_PX = 176
BOX_PX = 96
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
    peak = jax.lax.stop_gradient(jnp.abs(canvas[::6, ::6]).max())
    # Scaling a faint image up would scale its gradient up as well, and without limit.
    canvas = scale_gradient(canvas, jnp.minimum(peak / _FAINT_PEAK, 1) ** 4)
    return canvas * (255 / jnp.where(peak > 1e-20, peak, 1))
