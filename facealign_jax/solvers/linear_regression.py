"""Ridge regression from moments."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.layers import Linear, LowRank
from facealign_jax.platforms import exact
from facealign_jax.solvers.statistics import Moments, principal_axes


@jax.jit
@exact
def solve_regularised(gram: Float[Array, "n n"], right: Float[Array, "n m"], strength: ArrayLike) -> Array:
    """Solves for `(G + λ I)⁻¹ B`, where λ is `strength` (one, or one a row) times the mean of G's diagonal."""
    penalty = strength * jnp.diag(gram).mean() + 1e-12
    factor = jax.scipy.linalg.cho_factor(gram + jnp.diag(jnp.broadcast_to(penalty, len(gram))), lower=True)
    return jax.scipy.linalg.cho_solve(factor, right)


@jax.jit
@exact
def ridge(sums: Moments, strength: ArrayLike) -> Linear:
    """Minimises the weighted mean of `‖y − x W − b‖²`, plus `λ ‖W‖²`; λ is `strength` times x's variance."""
    weights = solve_regularised(*sums.covariances(), strength)
    x, y = sums.means()
    return Linear(weights, y - x @ weights)


@functools.partial(jax.jit, static_argnums=2)
@exact
def reduce_rank(whole: Linear, sums: Moments, rank: int) -> LowRank:
    """Finds the map of that rank whose outputs on these samples are nearest to `whole`'s."""
    mean, covariance = sums.means()[0], sums.covariances()[0]
    _, axes = principal_axes(whole.weights.T @ covariance @ whole.weights, rank)
    squeeze = whole.weights @ axes
    return LowRank(squeeze, Linear(axes.T, whole(mean) - mean @ squeeze @ axes.T))
