"""Linear yes-or-no estimates: least squares on training samples, calibrated on validation ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.methods.regression import as_rows
from facealign_jax.methods.samples import Samples, Split
from facealign_jax.solvers.moments import Moments, moments
from facealign_jax.solvers.ridge import Linear, ridge

_NEWTON_STEPS = 12


def fit_classifier(data: Split, strength: float) -> Linear:
    """Log-odds of the `label` column from the `evidence` column, both `[rows, values]` for a sample."""
    scorer = ridge(data.train.sum(_label_moments), strength)
    return calibrate(scorer, data.validation.map(_score, scorer))


def calibrate(scorer: Linear, scored: Samples) -> Linear:
    """Platt scaling: rescales the layer that gave the `score` column, so that it gives log-odds of `label`."""
    # The weak prior keeps the slope finite when a small validation set is separable.
    line = jnp.zeros(2)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = scored.sum(_logistic_derivatives, line)
        line -= jnp.linalg.solve(hessian + 0.01 * jnp.eye(2), gradient + 0.01 * line)
    return Linear(line[0] * scorer.weights, line[0] * scorer.bias + line[1])


def _label_moments(*, evidence: Array, label: Array, weight: Array) -> Moments:
    return moments(as_rows(evidence), as_rows(label), jnp.repeat(weight, label.shape[1]))


def _score(scorer: Linear, *, evidence: Array) -> dict[str, Array]:
    return {"score": scorer(evidence.astype(jnp.float32))}


def _logistic_derivatives(
    line: Float[Array, "2"], *, score: Array, label: Array, weight: Array
) -> tuple[Array, Array]:
    def loss(line: Array) -> Array:
        odds = line[0] * score + line[1]
        return weight @ (jax.nn.softplus(odds) - label * odds).sum((1, 2))

    return jax.grad(loss)(line), jax.hessian(loss)(line)
