"""Principal component analysis."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@functools.partial(jax.jit, static_argnames="count")
def principal_axes(
    covariance: Float[Array, "n n"], count: int
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    """The largest variances and their axes, largest first. Each axis's largest entry is positive."""
    variances, axes = jnp.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = jnp.sign(jnp.take_along_axis(axes, jnp.abs(axes).argmax(0)[None], axis=0))
    return jnp.maximum(variances, 0), axes * signs
