"""A last step of SDM on fine SIFT descriptors. Its mistakes aren't the network's, so the two are blended.

The step is the last stage of an SDM that was trained by itself. One fitted to the network's results gains far
less, since the network knows its training faces by heart.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Scalar, Shape
from facealign_jax.methods.regression import mean_distance
from facealign_jax.methods.samples import Samples, map_rows, sample_key
from facealign_jax.methods.sdm import DescentStage
from facealign_jax.pytrees import record


@record
class Polish:
    """`share` is how much of the step a face takes when nothing hides it."""

    step: DescentStage
    share: Scalar

    def __call__(
        self, canvas: Canvas, shape: Shape, hidden: Float[Array, " landmarks"], key: PRNGKeyArray
    ) -> Shape:
        # The step is linear, so an occluder anywhere misleads every point a little.
        trust = self.share * (1 - hidden) * (1 - hidden.mean()) ** 2
        return shape + trust[:, None] * (self.step(canvas, shape, key, -1)["shape"] - shape)


def fit_polish(step: DescentStage, validation: Samples) -> Polish:
    """Chooses the share. The samples have the network's `shape`, and its `occlusion`."""
    whole, shares = Polish(step, jnp.float32(1)), jnp.linspace(0, 1.2, 13)
    return Polish(step, shares[validation.first_copies(2).sum(_errors_by_share, whole, shares).argmin()])


def _errors_by_share(
    whole: Polish,
    shares: Array,
    *,
    canvas: Array,
    shape: Array,
    occlusion: Array,
    truth: Array,
    seed: Array,
    weight: Array,
) -> Array:
    def errors(sample: tuple[Array, ...]) -> Array:
        canvas, shape, occlusion, truth, seed = sample
        move = whole(canvas, shape, occlusion, sample_key(seed, 0)) - shape
        return mean_distance((shape - truth).reshape(1, -1) + jnp.outer(shares, move))

    return weight @ map_rows(errors, (canvas, shape, occlusion, truth, seed))
