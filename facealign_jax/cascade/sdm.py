"""The supervised descent method (Xiong and De la Torre, 2013), which is the baseline of both papers.

Its step, `x ← x + r(φ(x))`, is also Eq. 1 and 2 of the CFSS paper.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from facealign_jax.cascade.encoder import AlignedCrop, Encoder, evenly
from facealign_jax.cascade.samples import Sample
from facealign_jax.cascade.stages import Aligner, Alignment, Results, run_stages
from facealign_jax.core.batching import per_sample, summed
from facealign_jax.core.geometry.canvas import Canvas, place_in_box
from facealign_jax.core.geometry.matching import distances_between
from facealign_jax.core.geometry.schemes import Masks
from facealign_jax.core.geometry.similarity import Shape, Shapes
from facealign_jax.core.layers import Linear, LowRank
from facealign_jax.core.pytrees import batch, record, static
from facealign_jax.solvers.statistics import Moments, moments, reduce_rank, ridge

Regressor = Linear | LowRank


# In face units: how far a region's own descriptors reach, and the error from which a face counts as far off.
_NEAR, _FAR_OFF = 0.12, 0.02


@record
class DescentStage:
    encoder: Encoder
    regressor: Regressor

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        crop = self.encoder.crop(canvas, shape)
        return {"shape": crop.pose(regress_shapes(self.regressor, self.encoder, crop, crop.shape))}


@record
class Sdm(Aligner):
    """`votes` descents start from shapes drawn from `starts`, and their median wins."""

    stages: tuple[DescentStage, ...]
    starts: Shapes
    votes: int = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        if first_stage or not self.is_random:
            return run_stages(self.stages[first_stage:], canvas, shape, key)
        starts = place_in_box(jax.random.choice(key, self.starts, (self.votes,), replace=False))
        descents = jax.vmap(lambda start: run_stages(self.stages, canvas, start, key))(starts)
        return jax.tree.map(lambda shapes: jnp.median(shapes, axis=0), descents)

    @property
    def is_random(self) -> bool:
        return len(self.starts) > 1


@batch
class Pairs:
    """The appearance at a shape, and the displacement that the shape lacks, in face units."""

    appearance: Float[Array, "*rows inputs"]
    displacement: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]
    copy: Int[Array, "*batch"]


def regress_shapes(regressor: Regressor, encoder: Encoder, crop: AlignedCrop, shapes: Array) -> Array:
    """Moves shapes in face units toward the face."""
    return shapes + regressor(encoder(crop, shapes)).reshape(shapes.shape)


def training_pairs(
    encoder: Encoder, robustness: float, crop: AlignedCrop, shapes: Array, sample: Sample
) -> Pairs:
    """Makes the pair of one shape, or a row for each of several, and weighs down those that are far off."""
    truth = jnp.broadcast_to(crop.to_face_units(sample.truth), shapes.shape)
    # Squared error lets a few lost faces outweigh the rest, and dividing by their distance undoes that.
    weight = sample.weight * (1 + mean_distance(truth - shapes) / _FAR_OFF) ** -robustness
    appearance = encoder(crop, shapes).astype(jnp.float16)  # halves the room that features take
    return Pairs(appearance, (truth - shapes).reshape(*shapes.shape[:-2], -1), weight, sample.copy)


@per_sample
def pairs_at_estimate(encoder: Encoder, robustness: float, sample: Sample) -> Pairs:
    """Makes each sample's pair at its current shape. `robustness` weighs down those that are far off."""
    crop = encoder.crop(sample.canvas, sample.shape)
    return training_pairs(encoder, robustness, crop, crop.shape, sample)


@summed
def pair_moments(pairs: Pairs) -> Moments:
    return moments(pairs.appearance, pairs.displacement, pairs.weight)


def distances(offsets: Float[Array, "*points 2"]) -> Float[Array, "*points"]:
    """Gives the offsets' lengths, with a finite gradient at 0."""
    return jnp.sqrt(offsets[..., 0] ** 2 + offsets[..., 1] ** 2 + 1e-12)


def mean_distance(offsets: Float[Array, "*shapes landmarks 2"]) -> Float[Array, "*shapes"]:
    return distances(offsets).mean(-1)


def fit_regressor(
    encoder: Encoder, regions: Masks, sums: Moments, strength: float, locality: float, rank: int
) -> Regressor:
    """Solves Eq. 2 with a ridge of this `strength`. A `locality` or a `rank` of 0 turns that addition off."""
    full = _local_ridge(encoder, regions, sums, strength, locality) if locality else ridge(sums, strength)
    return reduce_rank(full, sums, rank) if 0 < rank < len(sums.y) else full


def _local_ridge(encoder: Encoder, regions: Masks, sums: Moments, strength: float, locality: float) -> Linear:
    """Solves a ridge for each region of the face, which pays `locality` times more to use far descriptors."""
    mean_shape, (count, components) = np.asarray(encoder.mean_shape), encoder.centre.shape
    apart = distances_between(mean_shape, mean_shape[evenly(len(mean_shape), count)])
    weights, bias = np.zeros(sums.xy.shape, np.float32), np.zeros(sums.y.shape, np.float32)
    for mask in regions:
        closeness = np.exp(-((apart[mask].min(0) / _NEAR) ** 2))
        strengths = np.full((count, len(sums.x) // count), strength, np.float32)
        strengths[:, :components] /= (closeness + 1 / (1 + locality))[:, None]
        regressor, own = ridge(sums, strengths.ravel()), np.repeat(mask, 2)
        weights[:, own], bias[own] = np.asarray(regressor.weights)[:, own], np.asarray(regressor.bias)[own]
    return Linear(jnp.asarray(weights), jnp.asarray(bias))
