"""Augmentation: from a cached face to one of its training samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from facealign_jax.batching.columns import per_sample
from facealign_jax.geometry.canvas import CANVAS_PX, canvas_frame, place_in_box
from facealign_jax.geometry.crops import pixel_grid
from facealign_jax.geometry.occluders import paste_occluder
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.geometry.similarity import Box, Points, Shape, box_frame, extent, outside, similarity
from facealign_jax.methods.samples import Sample, sample_key
from facealign_jax.platforms import exact
from facealign_jax.pytrees import batch, settings
from facealign_jax.training.borders import cut_by_frame, sample_trimmed
from facealign_jax.training.photometric import PHOTOMETRIC

# Apart from the stages' numbers, which are the purposes of the methods' own keys.
_KEY_PURPOSE = 1000

_NODES = 26
_NODE_SPACING = (CANVAS_PX - 1) / (_NODES - 1)
_TO_PIXELS = np.maximum(
    1 - np.abs(np.subtract.outer(np.arange(CANVAS_PX) / _NODE_SPACING, np.arange(_NODES))),
    0,
    dtype=np.float32,
)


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
    trim: float = 0.0
    cuts: float = 0.0
    small_faces: float = 0.0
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
    source: Array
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
    canvas = sample_trimmed(
        keys[-1], face.patch, x, y, outline, face.bounds, face.background, strength * how.trim
    )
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
        source=face.source,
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
    frame = box_frame(box)
    centre = frame(noise[:2] - loose * (0.05 + 0.2 * rise) * np.array([0, 1], np.float32))
    half = frame.a / 2 * jnp.exp(1.5 * noise[2] + loose * 0.3 * growth)
    return jnp.concatenate([centre - half, centre + half])
