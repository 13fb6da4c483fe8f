"""The learned aligner. Its last stage may run again, mirrored and zoomed, and a step of SDM may polish it."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.cascade.samples import Sample, sample_key
from facealign_jax.cascade.sdm import DescentStage, mean_distance
from facealign_jax.cascade.stages import Aligner, Alignment, Results, Stage, run_stages
from facealign_jax.core.batching import per_sample
from facealign_jax.core.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.core.geometry.schemes import Indices
from facealign_jax.core.geometry.similarity import Scalar, Shape
from facealign_jax.core.kernels import unfused
from facealign_jax.core.pytrees import record, static
from facealign_jax.learned.network import LearnedStage
from facealign_jax.solvers.statistics import weighted_sum


@record
class Polish:
    """`share` is how much of the refiner's step a face takes when nothing covers it.

    The refiner is the last stage of an SDM that was trained by itself, so its mistakes aren't the network's. One
    fitted to the network's results gains far less, since the network knows its training faces by heart.
    """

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


@record
class Learned(Aligner):
    """The last stage runs once for each of `zooms`. `mirror` is the scheme's, or empty without mirroring."""

    stages: tuple[LearnedStage, ...]
    zooms: tuple[float, ...] = static()
    mirror: Indices = static()
    polish: Polish | None

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        stages: tuple[Stage, ...] = self.stages if self.zooms == (1,) else (*self.stages[:-1], self._passes)
        *earlier, last = run_stages(stages[first_stage:], canvas, shape, key).stages
        occlusion = jax.nn.sigmoid(last["occlusion_logits"])
        confidence = jax.nn.sigmoid(last["confidence_logit"])
        shape = last["shape"] if self.polish is None else self.polish(canvas, last["shape"], occlusion, key)
        return Alignment(shape, (*earlier, last | {"shape": shape}), occlusion, confidence)

    def _passes(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        """Starts each pass where the one before ended, and averages the last two."""

        def advance(shape: Shape, how: tuple[Array, Array]) -> tuple[Shape, Results]:
            found = self._one_pass(*how, canvas, shape, key)
            return found["shape"], found

        mirrored = (np.arange(len(self.zooms)) % 2 == 1) & bool(self.mirror)
        _, passes = jax.lax.scan(advance, shape, (jnp.float32(self.zooms), jnp.asarray(mirrored)))
        return jax.tree.map(lambda values: values[-2:].mean(0), passes)

    def _one_pass(
        self, zoom: Array, mirrored: Array, canvas: Canvas, shape: Shape, key: PRNGKeyArray
    ) -> Results:
        order = jnp.where(mirrored, np.array(self.mirror or range(len(shape))), np.arange(len(shape)))

        def flip(shape: Shape) -> Shape:
            return shape.at[:, 0].set(jnp.where(mirrored, CANVAS_PX - 1 - shape[:, 0], shape[:, 0]))[order]

        # A crop makes the face as large as the mean shape.
        stage = dataclasses.replace(self.stages[-1], mean_shape=zoom * self.stages[-1].mean_shape)
        found = stage(unfused(jnp.where(mirrored, canvas[:, ::-1], canvas)), flip(shape), key)
        return found | {"shape": flip(found["shape"]), "occlusion_logits": found["occlusion_logits"][order]}


@per_sample
def align_samples(learned: Learned, sample: Sample) -> tuple[Shape, Array]:
    """Gives a sample's shape and occlusion, as `predict` would."""
    result = learned(sample.canvas, sample.shape, sample_key(sample.seed, 0))
    return result.shape, cast(Array, result.occlusion)
