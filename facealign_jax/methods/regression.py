"""One step of cascaded regression, `x ← x + r(φ(x))`: Eq. 1 and 2 of the CFSS paper, and the whole of SDM."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample, summed
from facealign_jax.config_keys import Keys, Number, within
from facealign_jax.geometry.schemes import region_masks
from facealign_jax.layers import Linear, LowRank
from facealign_jax.methods.cascade import Task
from facealign_jax.methods.encoder import ENCODER_KEYS, AlignedCrop, Encoder, evenly
from facealign_jax.methods.samples import Sample
from facealign_jax.pytrees import batch
from facealign_jax.solvers.linear_regression import reduce_rank, ridge
from facealign_jax.solvers.statistics import Moments, moments

Regressor = Linear | LowRank

PAIR_KEYS: Keys = within("stages", {**ENCODER_KEYS, "robustness": Number()})
REGRESSION_KEYS: Keys = {
    **PAIR_KEYS,
    "stages.ridge": Number(1e-6, 1e6),
    "stages.locality": Number(),
    "stages.rank": Number(multiple=1, optional=True),
}

# In face units: how far a region's own descriptors reach, and the error from which a face counts as far off.
_NEAR, _FAR_OFF = 0.12, 0.02


@batch
class Pairs:
    """The appearance at a shape, and the displacement that the shape lacks, in face units."""

    appearance: Float[Array, "*rows inputs"]
    displacement: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]
    copy: Int[Array, "*batch"]


def regress(regressor: Regressor, encoder: Encoder, crop: AlignedCrop, shapes: Array) -> Array:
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


def fit_regressor(task: Task, settings: ConfigDict, encoder: Encoder, sums: Moments) -> Regressor:
    """Solves Eq. 2 with a stage's `ridge`, `locality` and `rank`."""
    full = _local_ridge(task, settings, encoder, sums) if settings.locality else ridge(sums, settings.ridge)
    return reduce_rank(full, sums, settings.rank) if 0 < settings.get("rank", 0) < len(sums.y) else full


def _local_ridge(task: Task, settings: ConfigDict, encoder: Encoder, sums: Moments) -> Linear:
    """Solves a ridge for each region of the face, which pays `locality` times more to use far descriptors."""
    mean_shape, count = np.asarray(task.mean_shape), len(encoder.centre)
    apart = np.linalg.norm(mean_shape[:, None] - mean_shape[None, evenly(len(mean_shape), count)], axis=-1)
    weights, bias = np.zeros(sums.xy.shape, np.float32), np.zeros(sums.y.shape, np.float32)
    for mask in region_masks(task.scheme, mean_shape):
        nearness = np.exp(-((apart[mask].min(0) / _NEAR) ** 2))
        strengths = np.full((count, len(sums.x) // count), settings.ridge, np.float32)
        strengths[:, : settings.components] /= (nearness + 1 / (1 + settings.locality))[:, None]
        regressor, own = ridge(sums, strengths.ravel()), np.repeat(mask, 2)
        weights[:, own], bias[own] = np.asarray(regressor.weights)[:, own], np.asarray(regressor.bias)[own]
    return Linear(jnp.asarray(weights), jnp.asarray(bias))
