"""Augmentation: from a cached face to one of its training samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facealign_jax.cascade.samples import Sample, sample_key
from facealign_jax.core.batching import per_sample
from facealign_jax.core.geometry.canvas import CANVAS_PX, Canvas, canvas_frame, paste_occluder, place_in_box
from facealign_jax.core.geometry.crops import pixel_grid
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.geometry.similarity import Box, Points, Shape, box_frame, extent, outside, similarity
from facealign_jax.core.kernels import sample_image, take
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import batch, settings

FloatCanvas = Float[Array, "side side"]

_STEPS = np.arange(CANVAS_PX, dtype=np.float32)
# Windows of one table cost far less than new random numbers.
_GRAIN = np.random.RandomState(0).normal(size=(2 * CANVAS_PX, 2 * CANVAS_PX)).astype(np.float32)
_COSINES = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5))
_DCT = _COSINES / np.linalg.norm(_COSINES, axis=1)[:, None]
_BLOCK_DCT = np.kron(np.eye(CANVAS_PX // 8), _DCT).astype(np.float32)

# In a patch's pixels: the room that a trim leaves around the face, the most that it takes, and the fade's width.
_ROOM, _TRIM, _FADE = 12, 14, 24
# The largest share of a face that the frame cuts off.
_DEEPEST_CUT = 0.4
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)

# Apart from the stages' numbers, which are the purposes of the methods' own keys.
_KEY_PURPOSE = 1000

_NODES = 26
_NODE_SPACING = (CANVAS_PX - 1) / (_NODES - 1)
_FROM_NODES = np.abs(np.subtract.outer(np.arange(CANVAS_PX) / _NODE_SPACING, np.arange(_NODES)))
_TO_PIXELS = np.maximum(1 - _FROM_NODES, 0, dtype=np.float32)


def blur(key: PRNGKeyArray, canvas: FloatCanvas, chance: Array) -> FloatCanvas:
    """Blurs with a Gaussian, as a small or unfocused face is."""
    chosen, amount = jax.random.uniform(key, (2,))

    return jax.lax.cond(chosen < chance, lambda: _gaussian(canvas, 0.5 + 1.2 * amount**2), lambda: canvas)


def blur_as_small(key: PRNGKeyArray, canvas: FloatCanvas, chance: Array) -> FloatCanvas:
    """Blurs away all that a face of 12 to 30 pixels doesn't show."""
    chosen, amount = jax.random.uniform(key, (2,))
    return jax.lax.cond(chosen < chance, lambda: _gaussian(canvas, 1.7 + 2.5 * amount**2), lambda: canvas)


def relight(key: PRNGKeyArray, canvas: FloatCanvas, amount: Array) -> FloatCanvas:
    """Applies another tone curve, and light from one side."""
    curve, *slope = amount * jax.random.uniform(key, (3,), minval=-1, maxval=1)
    ramp = np.linspace(-1, 1, CANVAS_PX, dtype=np.float32)
    toned = canvas * (1 + curve * (1 - canvas / 255))
    return toned * jnp.exp(slope[0] * ramp)[None, :] * jnp.exp(slope[1] * ramp)[:, None]


def add_noise(key: PRNGKeyArray, canvas: FloatCanvas, chance: Array) -> FloatCanvas:
    """Adds Gaussian noise, as a sensor has in the dark."""
    chosen, amount, *corner = jax.random.uniform(key, (4,))
    grain = jax.lax.dynamic_slice(_GRAIN, [(CANVAS_PX * share).astype(int) for share in corner], canvas.shape)
    return canvas + (chosen < chance) * 14 * amount * grain


def add_blocks(key: PRNGKeyArray, canvas: FloatCanvas, chance: Array) -> FloatCanvas:
    """Rounds each 8 x 8 block's cosine coefficients as JPEG does, the high ones most coarsely."""
    chosen, amount = jax.random.uniform(key, (2,))
    steps = (4 + 36 * amount**2) * (1 + np.add.outer(_STEPS % 8, _STEPS % 8) / 3)

    def compressed() -> FloatCanvas:
        return _BLOCK_DCT.T @ (jnp.round(_BLOCK_DCT @ canvas @ _BLOCK_DCT.T / steps) * steps) @ _BLOCK_DCT

    return jax.lax.cond(chosen < chance, compressed, lambda: canvas)


def _gaussian(canvas: FloatCanvas, deviation: Array) -> FloatCanvas:
    kernel = jnp.exp(-0.5 * jnp.minimum(np.subtract.outer(_STEPS, _STEPS) ** 2 / deviation**2, 60))
    kernel /= kernel.sum(1, keepdims=True)
    return kernel @ canvas @ kernel.T


# By their names in `config.augment`, in the order in which they are applied.
PHOTOMETRIC = dict(blur=blur, lighting=relight, noise=add_noise, jpeg=add_blocks, small_faces=blur_as_small)


def sample_trimmed(
    key: PRNGKeyArray,
    patch: Array,
    x: Array,
    y: Array,
    face: Box,
    bounds: Box,
    background: Canvas,
    chance: Array,
) -> FloatCanvas:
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
    key: PRNGKeyArray, canvas: FloatCanvas, shape: Shape, chance: Array
) -> tuple[FloatCanvas, Bool[Array, " landmarks"]]:
    """With the given chance, ends the photo within the face on one side, and repeats its edge as `predict` does.

    Returns the canvas, and which points are cut off.
    """
    chosen, side, depth = jax.random.uniform(key, (3,))
    box, is_cut = extent(shape), (jnp.arange(4) == (4 * side).astype(int)) & (chosen < chance)
    inward = _DEEPEST_CUT * depth * jnp.tile(box[2:] - box[:2], 2)
    bounds = jnp.where(is_cut, box - _OUTWARD * inward, _OUTWARD * 1e4)

    def cut() -> FloatCanvas:
        left, top, right, bottom = jnp.clip(jnp.round(bounds), 0, CANVAS_PX - 1).astype(jnp.int32)
        steps = jnp.arange(CANVAS_PX, dtype=jnp.int32)
        return take(take(canvas, jnp.clip(steps, top, bottom)), jnp.clip(steps, left, right), axis=1)

    return jax.lax.cond(chosen < chance, cut, lambda: canvas), outside(shape, bounds)


@settings
class Augmentation:
    """`config.augment`, which docs/configs.md explains. With `by_box`, a face is its box and not its points."""

    mirror: bool
    box_jitter: float
    loose_boxes: float
    roll: float
    warp: float
    blur: float
    lighting: float
    noise: float
    jpeg: float
    occluders: float
    trim: float
    cuts: float
    small_faces: float
    by_box: bool = False


@batch
class CachedFace:
    """A face's `patch`, with its `points`, its `box` and the photo's `bounds` there. See `Sample` too."""

    patch: Array
    points: Array
    box: Array
    bounds: Array
    background: Array
    labelled: Array
    covered: Array
    judged: Array
    face: Array
    data_set: Array
    copy: Array
    seed: Array
    weight: Array


@per_sample
def augment(how: Augmentation, scheme: Scheme, mean_shape: Shape, face: CachedFace) -> Sample:
    """Makes the sample that the face's `copy` and `seed` stand for. Copy 0 is the face as it is."""
    keys = jax.random.split(sample_key(face.seed, _KEY_PURPOSE), 10)
    strength = (face.copy > 0).astype(jnp.float32)
    outline = face.box if how.by_box else extent(face.points)
    to_patch = box_frame(outline)
    shape, own_box = to_patch.inverse()(face.points), to_patch.inverse()(face.box.reshape(2, 2)).ravel()

    # From here on, coordinates are in units of the face's size, around its middle.
    mirrored = (face.copy % 2 == 1) & how.mirror & bool(scheme.mirror)
    order = jnp.where(mirrored, np.array(scheme.mirror or range(scheme.size)), np.arange(scheme.size))
    deform = _Deformation(keys[0], strength * how.roll, strength * how.warp, mirrored, shape)
    moved, miss = deform.forward(shape)[order], own_box - extent(shape)
    miss = jnp.where(mirrored, miss[np.array([2, 1, 0, 3])] * np.array([-1, 1, -1, 1], np.float32), miss)
    frame = canvas_frame(_jitter_box(keys[1], own_box if how.by_box else extent(moved) + miss, how, strength))

    # The warp is smooth, so it is worked out on a coarse grid and interpolated.
    nodes = to_patch(deform.backward(frame(pixel_grid(_NODES) * _NODE_SPACING)))
    (x, y), truth = _at_pixels(nodes), frame.inverse()(moved)
    hidden = outside(face.points, face.bounds)[order]
    trim = strength * how.trim
    canvas = sample_trimmed(keys[-1], face.patch, x, y, outline, face.bounds, face.background, trim)
    canvas, pasted = paste_occluder(keys[2], canvas, face.background, truth, strength * how.occluders)
    for key, name in zip(keys[3:-2], PHOTOMETRIC, strict=True):
        if amount := getattr(how, name):
            canvas = PHOTOMETRIC[name](key, canvas, strength * amount)
    if how.cuts:
        canvas, cut_off = cut_by_frame(keys[-2], canvas, truth, strength * how.cuts)
        hidden |= cut_off
    return Sample(
        canvas=jnp.round(jnp.maximum(canvas, 0) * (255 / jnp.maximum(canvas.max(), 1))).astype(jnp.uint8),
        background=face.background,
        truth=truth,
        labelled=face.labelled[order],
        covered=face.covered[order] | pasted | hidden,
        judged=face.judged[order] | pasted | hidden,
        shape=place_in_box(mean_shape),
        face=face.face,
        data_set=face.data_set,
        copy=face.copy,
        seed=face.seed,
        weight=face.weight,
    )


@exact
def _at_pixels(nodes: Array) -> list[Array]:
    return [_TO_PIXELS @ nodes[..., axis] @ _TO_PIXELS.T for axis in (0, 1)]


class _Deformation:
    """A mirror, a roll, and a smooth warp that gives the face another build and turns it a little."""

    def __init__(self, key: PRNGKeyArray, roll: Array, warp: Array, mirrored: Array, shape: Shape) -> None:
        turn, stretch, push, place = jax.random.split(key, 4)
        self.roll = similarity(1.0, jnp.radians(roll) * jax.random.normal(turn))
        self.side = jnp.where(mirrored, -1.0, 1.0)
        # All lengths are in face sizes, for a `warp` of 1.
        self.stretch = 0.06 * warp * jax.random.truncated_normal(stretch, -2, 2, (2,))
        # One wide bump on the middle of the face, as a turn of the head moves it, and narrow ones on points.
        self.centres = jnp.concatenate([shape.mean(0)[None], jax.random.choice(place, shape, (4,))])
        self.widths = np.array([0.33, 0.2, 0.2, 0.2, 0.2], np.float32)
        sizes = np.array([[0.06, 0.04]] + 4 * [[0.018, 0.018]], np.float32)
        self.pushes = warp * sizes * jax.random.truncated_normal(push, -2, 2, sizes.shape)

    def backward(self, points: Points) -> Points:
        """Finds where in the original face each augmented point comes from."""
        x, y = jnp.moveaxis(self.roll.inverse()(points), -1, 0)
        dx, dy = self._flow(x * self.side, y)
        return jnp.stack([x * self.side + dx, y + dy], axis=-1)

    def forward(self, shape: Shape) -> Shape:
        """Inverts `backward`, by fixed-point iteration."""
        x, y = jax.lax.fori_loop(0, 20, lambda _, guess: shape - jnp.stack(self._flow(*guess.T), -1), shape).T
        return self.roll(jnp.stack([x * self.side, y], axis=-1))

    def _flow(self, x: Array, y: Array) -> tuple[Array, Array]:
        dx, dy = self.stretch[0] * x + self.stretch[1] * y, self.stretch[1] * x - self.stretch[0] * y
        for centre, width, push in zip(self.centres, self.widths, self.pushes, strict=True):
            bump = (1 + ((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (4 * width**2)) ** -2
            dx, dy = dx + push[0] * bump, dy + push[1] * bump
        return dx, dy


def _jitter_box(key: PRNGKeyArray, box: Box, how: Augmentation, strength: Array) -> Box:
    """Shifts and scales the box. Some boxes also grow and rise, as those that take in the forehead do."""
    noise_key, style_key = jax.random.split(key)
    noise = strength * how.box_jitter * jax.random.normal(noise_key, (3,))
    chosen, rise, growth = jax.random.uniform(style_key, (3,))
    loose = strength * (chosen < how.loose_boxes)
    # A loose box rises by 5 to 25% of its size, and grows by up to 35%.
    frame = box_frame(box)
    centre = frame(noise[:2] - loose * (0.05 + 0.2 * rise) * np.array([0, 1], np.float32))
    half = frame.a / 2 * jnp.exp(1.5 * noise[2] + loose * 0.3 * growth)
    return jnp.concatenate([centre - half, centre + half])
