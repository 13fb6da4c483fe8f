"""A last step of SDM on fine SIFT descriptors. Its mistakes aren't the network's, so the two are blended.

The step is the last stage of an SDM that was trained by itself. One fitted to the network's results gains far
less, since the network knows its training faces by heart.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.batching.columns import per_sample
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Scalar, Shape
from facealign_jax.methods.regression import mean_distance
from facealign_jax.methods.samples import Sample, sample_key
from facealign_jax.methods.sdm import DescentStage
from facealign_jax.pytrees import record
from facealign_jax.solvers.statistics import weighted_sum


@record
class Polish:
    """`share` is how much of the refiner's step a face takes when nothing covers it."""

    refiner: DescentStage
    share: Scalar

    def __call__(
        self, canvas: Canvas, shape: Shape, occlusion: Float[Array, " landmarks"], key: PRNGKeyArray
    ) -> Shape:
        # The step is linear, so an occluder anywhere misleads every point a little.
        trust = self.share * (1 - occlusion) * (1 - occlusion.mean()) ** 2
        return shape + trust[:, None] * (self.refiner(canvas, shape, key)["shape"] - shape)


def fit_polish(refiner: DescentStage, samples: Sample, occlusion: Array) -> Polish:
    """Chooses the share, on samples that have the network's `shape` and `occlusion`."""
    shares = jnp.linspace(0, 1.2, 13, dtype=jnp.float32)
    errors = _errors_by_share(Polish(refiner, jnp.float32(1)), shares, (samples, occlusion))
    return Polish(refiner, shares[weighted_sum(errors, samples.weight).argmin()])


@per_sample
def _errors_by_share(polish: Polish, shares: Array, row: tuple[Sample, Array]) -> Array:
    sample, occlusion = row
    move = polish(sample.canvas, sample.shape, occlusion, sample_key(sample.seed, 0)) - sample.shape
    return mean_distance((sample.shape - sample.truth)[None] + shares[:, None, None] * move[None])
