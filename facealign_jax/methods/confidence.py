"""Confidence for the papers' methods: whether the image under the final shape looks like an aligned face."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from facealign_jax.batching.columns import per_sample
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Scalar, Shape, similarity
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Aligner, Task
from facealign_jax.methods.classifier import Examples, calibrate, fit_and_score
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.regression import mean_distance
from facealign_jax.methods.samples import Sample, Split, sample_key
from facealign_jax.pytrees import record

# In face units. It is about 10% of the distance between the outer eye corners.
_WELL_ALIGNED = 0.06
# The deviations of a perturbed shape's log scale, angle in radians, and shift in the canvas's pixels.
_SCALE, _ANGLE, _SHIFT = 0.15, 0.2, 9


@record
class Verifier:
    encoder: Encoder
    classifier: Linear

    def __call__(self, canvas: Canvas, shape: Shape) -> Scalar:
        crop = self.encoder.crop(canvas, shape)
        return jax.nn.sigmoid(self.classifier(self.encoder(crop, crop.shape))[0])


def fit_verifier(
    task: Task, aligner: Aligner, data: Split[Sample], held_out: Examples | None = None
) -> Verifier:
    """Fits a verifier, and calibrates it on the validation faces, or on the folds' `held_out` scores."""
    raw, scored = score_verifier(task, aligner, data)
    return Verifier(raw.encoder, calibrate(raw.classifier, held_out or scored))


def score_verifier(task: Task, aligner: Aligner, data: Split[Sample]) -> tuple[Verifier, Examples]:
    """Learns from the aligner's results on faces, from perturbed copies of those, and from negatives.

    It gives a verifier that has yet to be calibrated, and its scores on the validation faces.
    """

    def align(samples: Sample) -> tuple[Sample, Array]:
        on_face, on_background = _align_face_and_background(aligner, samples)
        return samples.at(on_face), on_background

    aligned = data.first_copies(2).map(align)
    encoder = task.fit_encoder(task.config.confidence, aligned.train[0])
    layer, scored = fit_and_score(aligned.map(lambda rows: _examples(encoder, rows)), strength=1.0)
    return Verifier(encoder, layer), scored


@per_sample
def _align_face_and_background(aligner: Aligner, sample: Sample) -> tuple[Shape, Shape]:
    key, canvases = sample_key(sample.seed, 0), jnp.stack([sample.canvas, sample.background])
    on_face, on_background = jax.lax.map(lambda canvas: aligner(canvas, sample.shape, key).shape, canvases)
    return on_face, on_background


@per_sample
def _examples(encoder: Encoder, aligned: tuple[Sample, Shape]) -> Examples:
    def example(canvas_and_shape: tuple[Canvas, Shape]) -> tuple[Array, Array]:
        crop = encoder.crop(*canvas_and_shape)
        return encoder(crop, crop.shape), mean_distance(crop.to_face_units(sample.truth) - crop.shape)

    sample, negative = aligned
    noise, centre = jax.random.normal(sample_key(sample.seed, 1), (4,), jnp.float32), sample.shape.mean(0)
    perturb = similarity(jnp.exp(_SCALE * noise[0]), _ANGLE * noise[1], centre + _SHIFT * noise[2:])
    canvases = jnp.stack([sample.canvas, sample.canvas, sample.background])
    shapes = jnp.stack([sample.shape, perturb(sample.shape - centre[None]), negative])
    evidence, errors = jax.lax.map(example, (canvases, shapes))
    labels = (errors < _WELL_ALIGNED).at[2].set(False)[:, None]
    return Examples(evidence.astype(jnp.float16), labels.astype(jnp.float32), jnp.full(3, sample.weight))
