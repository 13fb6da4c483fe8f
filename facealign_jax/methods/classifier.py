"""Linear classifiers: least squares on training samples, calibrated on validation ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.batching.columns import batchwise, summed
from facealign_jax.layers import Linear
from facealign_jax.methods.samples import Split
from facealign_jax.platforms import exact
from facealign_jax.pytrees import batch
from facealign_jax.solvers.linear_regression import ridge
from facealign_jax.solvers.statistics import moments

_NEWTON_STEPS = 12
# It keeps the slope finite when a small validation set is separable.
_PRIOR = 0.01


@batch
class Examples:
    evidence: Float[Array, "*rows inputs"]
    labels: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]


def fit_classifier(data: Split[Examples], strength: float) -> Linear:
    """Fits a layer that gives the labels' logits, with a ridge of this strength."""
    return calibrate(*fit_and_score(data, strength))


def fit_and_score(data: Split[Examples], strength: float) -> tuple[Linear, Examples]:
    """Gives the ridge's layer, and the validation examples with its outputs as their evidence."""
    train, validation = data.train, data.validation
    layer = ridge(moments(train.evidence, train.labels, train.weight), strength)
    return layer, Examples(_apply(layer, validation.evidence), validation.labels, validation.weight)


def calibrate(layer: Linear, scored: Examples) -> Linear:
    """Platt scaling: rescales the layer whose outputs are the examples' evidence, so that it gives logits."""
    line = jnp.zeros(2, jnp.float32)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = _logistic_derivatives(line, scored)
        line -= jnp.linalg.solve(hessian + _PRIOR * jnp.eye(2, dtype=line.dtype), gradient + _PRIOR * line)
    return Linear(line[0] * layer.weights, line[0] * layer.bias + line[1])


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Gives each label's logistic loss. Optax has it too, but importing it would slow every `predict`."""
    return jax.nn.softplus(logits) - labels * logits


@batchwise
def _apply(layer: Linear, evidence: Array) -> Array:
    return layer(evidence)


@summed
@exact
def _logistic_derivatives(line: Float[Array, "2"], scored: Examples) -> tuple[Array, Array]:
    def loss(line: Array) -> Array:
        logits = line[0] * scored.evidence + line[1]
        return jnp.sum(scored.weight * cross_entropy(logits, scored.labels).sum(-1))

    return jax.grad(loss)(line), jax.hessian(loss)(line)
