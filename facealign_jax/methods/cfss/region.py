"""Section 3.3: the distribution P over the shape space that bounds the next stage's search.

Shapes are flat vectors here, in the face units of the sub-region's centre x̄. Probabilities are logarithms,
up to a constant.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.methods.encoder import evenly
from facealign_jax.methods.regression import as_rows, pair_moments
from facealign_jax.methods.samples import Split
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.moments import Moments
from facealign_jax.solvers.pca import principal_axes
from facealign_jax.solvers.ridge import ridge

Flat = Float[Array, " values"]
FlatShapes = Float[Array, "shapes values"]
LogProbabilities = Float[Array, " shapes"]

_PRIOR_AXES = 32
_PART_RIDGE = 0.1


@record
class AdjustmentPrior:
    """Eq. 8. `whitening` is the principal axes of `x* − x̄` over their deviations, so that Σ⁻¹ = W Wᵀ."""

    whitening: Float[Array, "values axes"]
    whitened_shapes: Float[Array, "shapes axes"]

    def __call__(self, centre: Flat) -> LogProbabilities:
        return -0.5 * jnp.sum((self.whitened_shapes - (centre @ self.whitening)[None]) ** 2, axis=1)


@record
class PartEstimator:
    """Maps each facial part's own appearance to how far that part is from where it belongs.

    Attributes:
        parts: Averages a flat shape into the `(x, y)` of each part.
    """

    parts: Float[Array, "values offsets"]
    weights: Float[Array, "described 2 block"]
    bias: Float[Array, " offsets"]

    def __call__(self, appearance: Array) -> Float[Array, " offsets"]:
        blocks = appearance.reshape(len(self.weights), 1, -1)
        parts = self.parts.reshape(-1, 2, len(self.bias))
        parts = parts[evenly(len(parts), len(blocks))].reshape(-1, len(self.bias))
        return jnp.sum(blocks * self.weights, axis=2).ravel() @ parts + self.bias


@record
class PartLikelihood:
    """Eq. 9 and 10: a product over the parts, each a Gaussian around where the appearance puts the part."""

    estimator: PartEstimator
    precision: Float[Array, " offsets"]
    parts_of_shapes: Float[Array, "shapes offsets"]

    def __call__(self, centre: Flat, appearance: Array) -> LogProbabilities:
        expected = centre @ self.estimator.parts + self.estimator(appearance)
        return -0.5 * (self.parts_of_shapes - expected[None]) ** 2 @ self.precision


@record
class Posterior:
    """Eq. 7. Each factor keeps the shape space in its own coordinates, which makes a face's query cheap."""

    prior: AdjustmentPrior
    likelihood: PartLikelihood

    def __call__(self, centre: Flat, appearance: Array) -> LogProbabilities:
        return self.prior(centre) + self.likelihood(centre, appearance)


@record
class Neighbourhood:
    """The ablation of section 4.3: the `size` nearest shapes are equally likely, whatever the image shows."""

    shapes: FlatShapes
    size: int = static()

    def __call__(self, centre: Flat, appearance: Array) -> LogProbabilities:
        distances = jnp.sum((self.shapes - centre[None]) ** 2, axis=1)
        radius = jnp.sort(distances)[min(self.size, len(distances)) - 1]
        return jnp.where(distances <= radius, 0, -1e4)


def fit_posterior(shapes: FlatShapes, masks: np.ndarray, described: int, pairs: Split) -> Posterior:
    """Step 14 of Algorithm 1, from the pairs `(φ(x̄), x* − x̄)`. `masks` says which points each part holds."""
    estimator = fit_part_estimator(masks, described, pairs.train.sum(pair_moments, 0.0))
    count, adjustments, _ = pairs.train.sum(_squares, estimator)
    variances, axes = principal_axes(adjustments / count, _PRIOR_AXES)
    whitening = axes * jax.lax.rsqrt(variances + 1e-6)[None]
    # The estimator is too sure of its own training faces.
    count, _, misses = pairs.validation.sum(_squares, estimator)
    likelihood = PartLikelihood(estimator, 1 / (misses / count + 1e-6), shapes @ estimator.parts)
    return Posterior(AdjustmentPrior(whitening, shapes @ whitening), likelihood)


def fit_part_estimator(masks: np.ndarray, described: int, sums: Moments) -> PartEstimator:
    """One ridge regression a part, from its own landmarks' blocks to their mean displacement."""
    count, x, y, xx, xy = map(np.asarray, sums)
    block = len(x) // described
    parts = np.kron((masks / masks.sum(1, keepdims=True)).T, np.eye(2)).astype(np.float32)
    weights, bias = np.zeros((described, 2, block), np.float32), []
    for mask, offset in zip(masks, np.split(parts, len(masks), axis=1), strict=True):
        seen = mask[evenly(len(mask), described)]
        own = np.flatnonzero(np.repeat(seen, block))
        own_sums = (count, x[own], y @ offset, xx[np.ix_(own, own)], xy[own] @ offset)
        regressor = ridge(Moments(*map(jnp.asarray, own_sums)), _PART_RIDGE)
        # `parts` averages over the part's points where the regressor sums.
        weights[seen] = mask.sum() * np.asarray(regressor.weights).reshape(-1, block, 2).swapaxes(1, 2)
        bias.append(regressor.bias)
    return PartEstimator(jnp.asarray(parts), jnp.asarray(weights), jnp.concatenate(bias))


def _squares(
    estimator: PartEstimator, *, appearance: Array, displacement: Array, weight: Array
) -> tuple[Array, Array, Array]:
    adjustments = as_rows(displacement)
    misses = adjustments @ estimator.parts - jax.vmap(estimator)(as_rows(appearance))
    return weight.sum(), (adjustments.T * weight[None]) @ adjustments, weight @ misses**2
