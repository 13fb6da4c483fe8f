"""Ridge regression from moments."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.pytrees import compact, record
from facealign_jax.solvers.moments import Moments


@record
class Linear:
    """`x → x W + b`."""

    weights: Float[Array, "inputs outputs"] = compact()
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return x @ self.weights + jnp.expand_dims(self.bias, range(x.ndim - 1))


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
