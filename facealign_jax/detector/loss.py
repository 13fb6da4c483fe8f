"""The detector's loss on one scene. The proposal network's worst mistakes are the other network's negatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from facealign_jax.core.geometry.similarity import Scalar
from facealign_jax.core.pytrees import batch
from facealign_jax.detector.detection import Detector
from facealign_jax.detector.networks import (
    CELL_PX,
    LARGEST_PX,
    SMALLEST_PX,
    Pixels,
    Proposals,
    Region,
    cell_centres,
    moved,
    offset_between,
    upright_crop,
)

# The deviations of the offset from a face's region to its crop in training, and the share of crops at any roll.
_JITTER, _ANY_ROLL = np.array([0.1, 0.1, 0.16, 0.3], np.float32), 0.12
# The largest offset at which a crop shows a face, and the largest at which it may: its shift, scale and turn.
_MATCH, _NEAR = np.array([0.3, 0.45, 0.9], np.float32), np.array([0.5, 0.8, 1.3], np.float32)
# The cells on a face of over this size are negatives, so that its parts are not taken for faces.
_TOO_LARGE_PX = 1.5 * LARGEST_PX
# In sides: the radii of a face's middle and of all of it. The middle is never so small as to miss every cell.
_MIDDLE, _RIM, _HALF_DIAGONAL_PX = 0.22, 0.45, 0.72 * CELL_PX


@batch
class Scene:
    """A training picture.

    Attributes:
        regions: Its faces, and then padding that lies far outside it.
        counted: Which faces have to be found. The others count neither way.
        weight: Its share of a step, or 0 for a batch's padding.
    """

    pixels: Pixels
    regions: Float[Array, "faces 4"]
    counted: Bool[Array, " faces"]
    seed: UInt32[Array, "2"]
    weight: Scalar


class Losses(NamedTuple):
    proposal: Scalar
    proposed_region: Scalar
    refinement: Scalar
    refined_region: Scalar


def scene_losses(detector: Detector, positives: int, negatives: int, scene: Scene) -> Losses:
    """Gives the terms of the loss, for so many crops on the faces and on false proposals."""
    sides = scene.regions[:, 2]
    wanted = scene.counted & (sides >= SMALLEST_PX) & (sides <= LARGEST_PX)
    proposals = detector.proposal(scene.pixels)
    key = jax.random.wrap_key_data(scene.seed, impl="threefry2x32")
    on_faces = _around_faces(key, scene.regions, wanted, positives)
    on_clutter = _hard_negatives(jax.lax.stop_gradient(proposals), scene.regions, negatives)
    regions = jnp.concatenate([on_faces, on_clutter])
    refinement = jax.vmap(lambda region: _refinement_losses(detector, scene, region))(regions)
    return Losses(*_proposal_losses(proposals, scene.regions, wanted), *(each.sum() for each in refinement))


def _proposal_losses(proposals: Proposals, faces: Array, wanted: Array) -> tuple[Scalar, Scalar]:
    """A cell answers for the face whose middle it lies in. Those on the rest of a face count neither way."""
    cells = cell_centres(*proposals.logits.shape)
    distances = jnp.linalg.norm(cells[:, :, None] - faces[None, None, :, :2], axis=-1)
    sides = faces[None, None, :, 2]
    in_middle = wanted[None, None] & (distances < jnp.maximum(_MIDDLE * sides, _HALF_DIAGONAL_PX))
    on_face = (sides < _TOO_LARGE_PX) & (distances < jnp.maximum(_RIM * sides, CELL_PX))
    is_face, own = in_middle.any(-1), faces[jnp.where(in_middle, distances, jnp.inf).argmin(-1)]
    focal = optax.sigmoid_focal_loss(proposals.logits, is_face.astype(jnp.float32), gamma=1.5)

    shift = jnp.abs(proposals.squares[..., :2] - own[..., :2]).sum(-1) / own[..., 2]
    scale = jnp.abs(jnp.log(proposals.squares[..., 2] / own[..., 2]))
    direction = jnp.stack([jnp.cos(own[..., 3]), jnp.sin(own[..., 3])], axis=-1)
    turn = optax.huber_loss(proposals.directions, direction, delta=0.3).sum(-1) / 0.3
    return focal.sum(where=is_face | ~on_face.any(-1)), (shift + scale + turn).sum(where=is_face) / 2


def _around_faces(key: PRNGKeyArray, faces: Array, wanted: Array, count: int) -> Array:
    """Draws regions that are as far from the faces as proposals are, and a few that are turned the wrong way."""
    order, jitter, roll = jax.random.split(key, 3)
    shuffled = jnp.argsort(jax.random.uniform(order, wanted.shape) - wanted)
    chosen = shuffled[jnp.arange(count) % jnp.maximum(wanted.sum(), 1)]
    offsets = jax.random.normal(jitter, (count, 4)) * _JITTER[None]
    chance, turn = jax.random.uniform(roll, (2, count))
    return jax.vmap(moved)(faces[chosen], offsets.at[:, 3].add((chance < _ANY_ROLL) * 2 * jnp.pi * turn))


def _hard_negatives(proposals: Proposals, faces: Array, count: int) -> Array:
    """Picks the strongest proposals that are near no face."""
    logits, cells = jax.lax.top_k(proposals.peaks().ravel(), 8 * count)
    regions = proposals.regions().reshape(-1, 4)[cells]
    is_near = jax.vmap(lambda region: _within(_offsets(region, faces), _NEAR).any())(regions)
    return regions[jax.lax.top_k(jnp.where(is_near, -jnp.inf, logits), count)[1]]


def _refinement_losses(detector: Detector, scene: Scene, region: Region) -> tuple[Scalar, Scalar]:
    logit, offset = detector.refinement(upright_crop(scene.pixels, region))
    offsets = _offsets(region, scene.regions)
    matches, near = (scene.counted & _within(offsets, bound) for bound in (_MATCH, _NEAR))
    # The roll of a face that doesn't count is not known.
    unknown = ~scene.counted & _within(offsets.at[:, 3].set(0), _NEAR)
    is_judged = matches.any() | ~(near | unknown).any()
    entropy = optax.sigmoid_binary_cross_entropy(logit, matches.any().astype(jnp.float32))
    return is_judged * entropy, matches.any() * jnp.abs(offset - offsets[matches.argmax()]).sum()


def _offsets(region: Region, faces: Array) -> Array:
    return jax.vmap(offset_between, (None, 0))(region, faces)


def _within(offsets: Array, bounds: np.ndarray) -> Array:
    sizes = jnp.stack([jnp.hypot(offsets[:, 0], offsets[:, 1]), *jnp.abs(offsets[:, 2:]).T], axis=1)
    return (sizes < bounds[None]).all(1)
