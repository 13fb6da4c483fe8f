"""Dominant sets by replicator dynamics (Pavan and Pelillo, 2007). Equations are the CFSS paper's."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.platforms import exact

Weights = Float[Array, " vertices"]
Affinity = Float[Array, "vertices vertices"]


def affinity(vertices: Float[Array, "vertices values"], beta: ArrayLike) -> Affinity:
    """Eq. 4: gives `exp(−β ‖x_p − x_q‖²)` off the diagonal, with distances in units of their mean.

    That unit lets one β serve both scattered and tight candidates.
    """
    distances = jnp.sum((vertices[:, None] - vertices[None]) ** 2, axis=-1)
    off_diagonal = 1 - jnp.eye(len(vertices), dtype=vertices.dtype)
    return jnp.exp(-distances * beta / (distances.mean() + 1e-12)) * off_diagonal


@exact
def replicator_step(weights: Weights, affinities: Affinity) -> Weights:
    """Eq. 6: reweighs the vertices by their support. Where none has any, the weights stay."""
    votes = weights * (affinities @ weights)
    supported = votes.sum() > 1e-15
    return jnp.where(supported, votes / jnp.where(supported, votes.sum(), 1), weights)


def dominant_set(affinities: Affinity, iterations: int) -> Weights:
    """Eq. 5: climbs `wᵀ A w` on the simplex, from equal weights."""
    equal = jnp.full_like(affinities[0], 1 / len(affinities))  # under `shard_map`, it varies as they do
    return jax.lax.fori_loop(0, iterations, lambda _, weights: replicator_step(weights, affinities), equal)
