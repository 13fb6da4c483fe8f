"""Weighted sums over samples. They add up across batches and devices, and are all that least squares needs."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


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
        """Of x with itself, and of x with y."""
        x, y = self.means()
        return self.xx / self.mass - jnp.outer(x, x), self.xy / self.mass - jnp.outer(x, y)


def moments(
    x: Float[Array, "rows inputs"], y: Float[Array, "rows outputs"], weight: Float[Array, " rows"]
) -> Moments:
    weighted = x * weight[:, None]
    return Moments(weight.sum(), weighted.sum(0), weight @ y, weighted.T @ x, weighted.T @ y)
