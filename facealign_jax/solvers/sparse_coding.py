"""The lasso, `min_c ‖x − c D‖² + λ ‖c‖₁`, by proximal gradient (Beck and Teboulle, 2009).

Atoms are the rows of D. The solver sees only the Gram matrix `D Dᵀ` and the correlations `x Dᵀ`, so its cost
doesn't depend on the signal's length. It runs a fixed number of steps, which makes it differentiable.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.batching import batchwise
from facealign_jax.core.layers import Linear
from facealign_jax.core.platforms import exact
from facealign_jax.solvers.signals import Signals, correlator

Atoms = Float[Array, "atoms values"]
Gram = Float[Array, "atoms atoms"]
Codes = Float[Array, "*signals atoms"]


def soft_threshold(values: Array, threshold: ArrayLike) -> Array:
    """The proximal operator of `threshold * ‖·‖₁`."""
    return values - jnp.clip(values, jnp.negative(threshold), threshold)


@jax.jit
def step_sizes(gram: Gram) -> Float[Array, " atoms"]:
    """Finds the longest safe step for each atom: diagonal preconditioning, so that short atoms converge too."""
    energies = jnp.diag(gram)
    scales = jnp.where(energies > 1e-20, jax.lax.rsqrt(jnp.maximum(energies, 1e-20)), 0)
    curvature = jnp.linalg.eigvalsh(gram * jnp.outer(scales, scales))[-1]
    return jax.lax.stop_gradient(scales**2 / jnp.maximum(curvature, 1))


@exact
def sparse_codes(atoms: Atoms, signals: Signals, l1: ArrayLike, iterations: int = 50) -> Codes:
    """Minimises `‖x − c D‖² + λ ‖c‖₁` for each signal, in a fixed number of steps, so that it has a gradient."""
    gram = atoms @ atoms.T
    return _code(*correlator(signals, atoms), gram, step_sizes(gram), l1, iterations)


@exact
def lasso(
    gram: Gram,
    correlations: Codes,
    l1: ArrayLike,
    iterations: int,
    *,
    start: Codes | None = None,
    steps: Float[Array, " atoms"] | None = None,
    accelerated: bool = True,
) -> Codes:
    """Finds the sparse codes of one signal or of a batch, by FISTA or, if not `accelerated`, by ISTA.

    Args:
        gram: `D Dᵀ`.
        correlations: `x Dᵀ`.
        l1: λ. The objective has no factor ½, so the threshold is λ / 2.
        iterations: The number of steps.
        start: Codes to start from, in place of zeros.
        steps: `step_sizes(gram)`, for callers who reuse a dictionary.
        accelerated: Whether to use momentum.
    """
    step = jnp.expand_dims(step_sizes(gram) if steps is None else steps, range(correlations.ndim - 1))

    def iterate(index: Array, state: tuple[Codes, Codes]) -> tuple[Codes, Codes]:
        codes, ahead = state
        moved = soft_threshold(ahead + step * (correlations - ahead @ gram), step * l1 / 2)
        momentum = (index / (index + 3)).astype(moved.dtype) if accelerated else 0
        return moved, moved + momentum * (moved - codes)

    # A zero atom takes no steps, so it has to start at its answer.
    codes = jnp.zeros_like(correlations) if start is None else jnp.where(step > 0, start, 0)
    return jax.lax.fori_loop(0, iterations, iterate, (codes, codes))[0]


@batchwise
@exact
def _code(rows: Array, correlate: Linear, gram: Gram, steps: Array, l1: ArrayLike, iterations: int) -> Codes:
    return lasso(gram, correlate(rows), l1, iterations, steps=steps)
