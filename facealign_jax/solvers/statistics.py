"""Weighted moments, which add up across batches and devices, and ridge regression and PCA from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.batching import summed
from facealign_jax.core.layers import Linear, LowRank
from facealign_jax.core.platforms import exact

# A variance under this share of the largest is put down to float32's rounding.
_ROUNDING = 2e-6


class Moments(NamedTuple):
    """Sums of `w`, `w x`, `w y`, `w x xᵀ` and `w x yᵀ`."""

    mass: Float[Array, ""]
    x: Float[Array, " inputs"]
    y: Float[Array, " outputs"]
    xx: Float[Array, "inputs inputs"]
    xy: Float[Array, "inputs outputs"]

    def means(self) -> tuple[Array, Array]:
        return self.x / self.mass, self.y / self.mass

    def covariances(self) -> tuple[Array, Array]:
        """Gives the covariance of x with itself, and of x with y."""
        x, y = self.means()
        return self.xx / self.mass - jnp.outer(x, x), self.xy / self.mass - jnp.outer(x, y)


@summed
@exact
def moments(
    x: Float[Array, "*rows inputs"],
    y: Float[Array, "*rows outputs"],
    weights: Float[Array, "*rows"] | None = None,
) -> Moments:
    """Sums the moments of the rows, and with `axis_name` those of every device's."""
    count = x.size // x.shape[-1]
    weight = jnp.ones(count, jnp.float32) if weights is None else weights.ravel()
    inputs, outputs = x.reshape(count, x.shape[-1]), y.reshape(count, y.shape[-1])
    weighted = inputs * weight[:, None]
    return Moments(weight.sum(), weighted.sum(0), weight @ outputs, weighted.T @ inputs, weighted.T @ outputs)


@summed
def weighted_sum(
    values: Float[Array, "rows *values"], weights: Float[Array, " rows"]
) -> Float[Array, "*values"]:
    return jnp.tensordot(weights, values, 1, precision="highest")


@functools.partial(jax.jit, static_argnames="count")
def principal_axes(
    covariance: Float[Array, "n n"], count: int, mean_square: float = 0.0
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """Finds the largest variances and their axes, largest first. Each axis's largest entry is positive.

    Axes that the data doesn't span are zero: rounding alone would choose them, and differently on each device.
    A covariance from `Moments` is rounded in proportion to the samples' `mean_square`, and not to their spread.
    """
    variances, axes = jnp.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = jnp.sign(jnp.take_along_axis(axes, jnp.abs(axes).argmax(0)[None], axis=0))
    spanned = variances > _ROUNDING * (jnp.abs(variances[0]) + mean_square)
    return variances * spanned, axes * signs * spanned[None]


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
