"""Ridge regression from moments."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.pytrees import compact, record
from facealign_jax.solvers.moments import Moments
from facealign_jax.solvers.pca import principal_axes


@record
class Linear:
    """`x → x W + b`."""

    weights: Float[Array, "inputs outputs"] = compact()
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return x @ self.weights + jnp.expand_dims(self.bias, range(x.ndim - 1))


@record
class LowRank:
    """A `Linear` as two thin factors, which are quicker to read."""

    squeeze: Float[Array, "inputs rank"] = compact()
    expand: Linear

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return self.expand(x @ self.squeeze)


@jax.jit
def solve_regularised(gram: Float[Array, "n n"], right: Float[Array, "n m"], strength: ArrayLike) -> Array:
    """`(G + λ I)⁻¹ B`, where λ is `strength` (one, or one a row) times the mean of G's diagonal."""
    penalty = strength * jnp.diag(gram).mean() + 1e-12
    factor = jax.scipy.linalg.cho_factor(gram + jnp.diag(jnp.broadcast_to(penalty, len(gram))), lower=True)
    return jax.scipy.linalg.cho_solve(factor, right)


@jax.jit
def ridge(sums: Moments, strength: ArrayLike) -> Linear:
    """Minimises the weighted mean of `‖y − x W − b‖²`, plus `λ ‖W‖²`; λ is `strength` times x's variance."""
    weights = solve_regularised(*sums.covariances(), strength)
    x, y = sums.means()
    return Linear(weights, y - x @ weights)


@functools.partial(jax.jit, static_argnums=2)
def reduce_rank(whole: Linear, sums: Moments, rank: int) -> LowRank:
    """The map of that rank whose outputs on these samples are nearest to `whole`'s."""
    mean, covariance = sums.means()[0], sums.covariances()[0]
    _, axes = principal_axes(whole.weights.T @ covariance @ whole.weights, rank)
    squeeze = whole.weights @ axes
    return LowRank(squeeze, Linear(axes.T, whole(mean) - mean @ squeeze @ axes.T))
