"""Section 3.3: the distribution P over the shape space that bounds the next stage's search.

Shapes are flat vectors here, in the face units of the sub-region's centre x̄. Probabilities are logarithms,
up to a constant.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.cascade.encoder import Encoder, evenly
from facealign_jax.cascade.samples import Sample
from facealign_jax.cascade.sdm import Pairs, pair_moments, pairs_at_estimate
from facealign_jax.core.batching import per_sample
from facealign_jax.core.geometry.schemes import Masks
from facealign_jax.core.geometry.similarity import Shapes
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import record, static
from facealign_jax.solvers.statistics import Moments, moments, principal_axes, ridge, weighted_sum

FlatShape = Float[Array, " values"]
FlatShapes = Float[Array, "shapes values"]
LogProbabilities = Float[Array, " shapes"]

# The ridge of each part's regression, over the variance of its own features.
_PART_RIDGE = 0.1


@record
class AdjustmentPrior:
    """Eq. 8. `whitening` is the principal axes of `x* − x̄` over their deviations, so that Σ⁻¹ = W Wᵀ."""

    whitening: Float[Array, "values axes"]
    whitened_shapes: Float[Array, "shapes axes"]

    def __call__(self, centre: FlatShape) -> LogProbabilities:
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

    def __call__(self, centre: FlatShape, appearance: Array) -> LogProbabilities:
        expected = centre @ self.estimator.parts + self.estimator(appearance)
        return -0.5 * (self.parts_of_shapes - expected[None]) ** 2 @ self.precision


@record
class Posterior:
    """Eq. 7. Each factor keeps the shape space in its own coordinates, which makes a face's query cheap."""

    prior: AdjustmentPrior
    likelihood: PartLikelihood

    @exact
    def __call__(self, centre: FlatShape, appearance: Array) -> LogProbabilities:
        return self.prior(centre) + self.likelihood(centre, appearance)


@record
class Neighbourhood:
    """The ablation of section 4.3: the `size` nearest shapes are equally likely, whatever the image shows."""

    shapes: FlatShapes
    size: int = static()

    def __call__(self, centre: FlatShape, appearance: Array) -> LogProbabilities:
        distances = jnp.sum((self.shapes - centre[None]) ** 2, axis=1)
        radius = jnp.sort(distances)[min(self.size, len(distances)) - 1]
        return jnp.where(distances <= radius, 0, -1e4)


@exact
def fit_posterior(
    shapes: Shapes,
    encoder: Encoder,
    masks: Masks,
    train: Sample,
    validation: Sample,
    axis_name: str | None = None,
    *,
    axes: int = 0,
) -> Posterior:
    """Line 14 of Algorithm 1: learns P over `shapes`, from samples whose `shape` is their sub-region's centre.

    `masks` says which points each part holds. The parts' variances come from `validation`, since the
    estimator is too sure of its own training faces. Σ keeps so many principal `axes`, or all for 0.
    """
    pairs, held_out = (pairs_at_estimate(encoder, 0.0, samples) for samples in (train, validation))
    estimator = fit_part_estimator(masks, len(encoder.centre), pair_moments(pairs, axis_name=axis_name))
    adjustments = moments(pairs.displacement, pairs.displacement, pairs.weight, axis_name=axis_name)
    variances, directions = principal_axes(adjustments.xx / adjustments.mass, axes or len(adjustments.x))
    whitening = directions * jax.lax.rsqrt(variances + 1e-6)[None]
    sums = weighted_sum(_one_and_squared_misses(estimator, held_out), held_out.weight, axis_name=axis_name)
    flat = shapes.reshape(len(shapes), -1)
    likelihood = PartLikelihood(estimator, 1 / (sums[1:] / sums[0] + 1e-6), flat @ estimator.parts)
    return Posterior(AdjustmentPrior(whitening, flat @ whitening), likelihood)


def fit_part_estimator(masks: Masks, described: int, sums: Moments) -> PartEstimator:
    """Solves one ridge regression a part, from its own landmarks' blocks to their mean displacement."""
    parts = np.kron((masks / masks.sum(1, keepdims=True)).T, np.eye(2)).astype(np.float32)
    seen = np.repeat(masks[:, evenly(masks.shape[1], described)], len(sums.x) // described, axis=1)
    # Each part's own inputs, padded to one length with inputs that count as zero.
    inputs = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(1).max()]
    own = np.take_along_axis(seen, inputs, axis=1).astype(np.float32)
    weights, bias = _part_ridges(sums, inputs, own, np.stack(np.split(parts, len(masks), axis=1)))
    # `parts` averages over a part's points, where its regressor sums.
    by_input = jnp.sum(weights * masks.sum(1, dtype=np.float32)[:, None, None], axis=0)
    return PartEstimator(jnp.asarray(parts), by_input.reshape(described, -1, 2).swapaxes(1, 2), bias.ravel())


@jax.jit
@exact
def _part_ridges(sums: Moments, *by_part: np.ndarray) -> tuple[Array, Array]:
    def solve(part: tuple[Array, ...]) -> tuple[Array, Array]:
        inputs, own, offset = part
        xx = sums.xx[jnp.ix_(inputs, inputs)] * jnp.outer(own, own)
        xy = own[:, None] * sums.xy[inputs] @ offset
        own_sums = Moments(sums.mass, own * sums.x[inputs], sums.y @ offset, xx, xy)
        regressor = ridge(own_sums, _PART_RIDGE * len(own) / jnp.maximum(own.sum(), 1))
        return jnp.zeros((len(sums.x), 2), xy.dtype).at[inputs].set(regressor.weights), regressor.bias

    return jax.lax.map(solve, by_part)


@per_sample
@exact
def _one_and_squared_misses(estimator: PartEstimator, pair: Pairs) -> Array:
    return jnp.insert((pair.displacement @ estimator.parts - estimator(pair.appearance)) ** 2, 0, 1)
