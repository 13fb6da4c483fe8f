"""Confidence for the papers' methods, and the calibrated linear classifiers that give it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import Sample, Split, sample_key
from facealign_jax.cascade.sdm import mean_distance
from facealign_jax.cascade.stages import Aligner
from facealign_jax.core.batching import batchwise, per_sample, summed
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Scalar, Shape, similarity
from facealign_jax.core.layers import Linear
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import batch, record
from facealign_jax.solvers.statistics import moments, ridge

_NEWTON_STEPS = 12
# It keeps the slope finite when a small validation set is separable.
_PRIOR = 0.01

# In face units. It is about 10% of the distance between the outer eye corners.
_WELL_ALIGNED = 0.06
# The deviations of a perturbed shape's log scale, angle in radians, and shift in the canvas's pixels.
_SCALE, _ANGLE, _SHIFT = 0.15, 0.2, 9


@batch
class Examples:
    evidence: Float[Array, "*rows inputs"]
    labels: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]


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


@record
class Verifier:
    """Tells whether the image under the final shape looks like an aligned face."""

    encoder: Encoder
    classifier: Linear

    def __call__(self, canvas: Canvas, shape: Shape) -> Scalar:
        crop = self.encoder.crop(canvas, shape)
        return jax.nn.sigmoid(self.classifier(self.encoder(crop, crop.shape))[0])


def score_verifier(
    fit_encoder: Callable[[Sample], Encoder], aligner: Aligner, data: Split[Sample]
) -> tuple[Verifier, Examples]:
    """Learns from the aligner's results on faces, from perturbed copies of those, and from negatives.

    It gives a verifier that has yet to be calibrated, and its scores on the validation faces.
    """

    def align(samples: Sample) -> tuple[Sample, Array]:
        on_face, on_background = _align_face_and_background(aligner, samples)
        return samples.at(on_face), on_background

    aligned = data.first_copies(2).map(align)
    encoder = fit_encoder(aligned.train[0])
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
