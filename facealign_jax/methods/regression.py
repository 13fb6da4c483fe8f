"""One step of cascaded regression, `x ← x + r(φ(x))`: Eq. 1 and 2 of the CFSS paper, and the whole of SDM."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from facealign_jax.geometry.schemes import region_masks
from facealign_jax.methods.encoder import Encoder, Look, evenly
from facealign_jax.methods.samples import Columns, Job
from facealign_jax.solvers.moments import Moments, moments
from facealign_jax.solvers.ridge import Linear, LowRank, reduce_rank, ridge

Regressor = Linear | LowRank

# In face units.
_NEAR = 0.12


def regress(regressor: Regressor, encoder: Encoder, look: Look, shapes: Array) -> Array:
    """Moves shapes in face units toward the face."""
    return shapes + regressor(encoder(look, shapes)).reshape(shapes.shape)


def training_pairs(encoder: Encoder, look: Look, shapes: Array, truth: Array) -> Columns:
    """The `appearance` of one shape or several, and the `displacement` that each lacks, as rows."""
    shapes = shapes.reshape(-1, *truth.shape)
    return {
        "appearance": encoder(look, shapes).astype(jnp.float16),  # halves the scratch files
        "displacement": (look.to_face_units(truth)[None] - shapes).reshape(len(shapes), -1),
    }


def pairs_at_estimate(encoder: Encoder, *, canvas: Array, shape: Array, truth: Array) -> Columns:
    look = encoder.look(canvas, shape)
    return training_pairs(encoder, look, look.shape, truth)


def as_rows(column: Float[Array, "batch pairs values"]) -> Float[Array, "rows values"]:
    return column.reshape(-1, column.shape[-1]).astype(jnp.float32)


def mean_distance(displacement: Float[Array, "*rows values"]) -> Float[Array, "*rows"]:
    """The mean length of the landmarks' displacements."""
    return jnp.sqrt(displacement[..., ::2] ** 2 + displacement[..., 1::2] ** 2 + 1e-12).mean(-1)


def row_weights(robustness: float, displacement: Array, weight: Array) -> Float[Array, " rows"]:
    """Squared error lets a few lost faces outweigh the rest; dividing by their distance undoes that."""
    return (weight[:, None] * (1 + mean_distance(displacement) / 0.02) ** -robustness).ravel()


def pair_moments(robustness: float, *, appearance: Array, displacement: Array, weight: Array) -> Moments:
    return moments(as_rows(appearance), as_rows(displacement), row_weights(robustness, displacement, weight))


def fit_regressor(job: Job, settings: ConfigDict, encoder: Encoder, sums: Moments) -> Regressor:
    """Eq. 2. With `rank`, it moves the shape along only that many directions."""
    whole = _local_ridge(job, settings, encoder, sums) if settings.locality else ridge(sums, settings.ridge)
    return reduce_rank(whole, sums, settings.rank) if 0 < settings.get("rank", 0) < len(sums.y) else whole


def _local_ridge(job: Job, settings: ConfigDict, encoder: Encoder, sums: Moments) -> Linear:
    """Each region of the face pays `locality` times more to use far landmarks' descriptors."""
    mean_shape, count = np.asarray(job.mean_shape), len(encoder.centre)
    distances = np.linalg.norm(
        mean_shape[:, None] - mean_shape[None, evenly(len(mean_shape), count)], axis=-1
    )
    weights, bias = np.zeros(sums.xy.shape, np.float32), np.zeros(sums.y.shape, np.float32)
    for mask in region_masks(job.scheme, mean_shape):
        nearness = np.exp(-((distances[mask].min(0) / _NEAR) ** 2))
        strengths = np.full((count, len(sums.x) // count), settings.ridge, np.float32)
        strengths[:, : settings.components] /= (nearness + 1 / (1 + settings.locality))[:, None]
        regressor, own = ridge(sums, strengths.ravel()), np.repeat(mask, 2)
        weights[:, own], bias[own] = np.asarray(regressor.weights)[:, own], np.asarray(regressor.bias)[own]
    return Linear(jnp.asarray(weights), jnp.asarray(bias))
