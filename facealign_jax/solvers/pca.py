"""Principal component analysis."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_ROUNDING = 2e-6


@functools.partial(jax.jit, static_argnames="count")
def principal_axes(
    covariance: Float[Array, "n n"], count: int, mean_square: float = 0.0
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """The largest variances and their axes, largest first. Each axis's largest entry is positive.

    Axes that the data doesn't span are zero: rounding alone would choose them, and differently on each device.
    A covariance from `Moments` is rounded in proportion to the samples' `mean_square`, and not to their spread.
    """
    variances, axes = jnp.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = jnp.sign(jnp.take_along_axis(axes, jnp.abs(axes).argmax(0)[None], axis=0))
    spanned = variances > _ROUNDING * (jnp.abs(variances[0]) + mean_square)
    return variances * spanned, axes * signs * spanned[None]
