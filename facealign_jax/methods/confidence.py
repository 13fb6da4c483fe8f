"""Confidence, for every method: whether the image under the final shape looks like a well-aligned face."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Scalar, Shape, similarity
from facealign_jax.methods.cascade import Alignment
from facealign_jax.methods.classifier import fit_classifier
from facealign_jax.methods.encoder import Encoder, fit_encoder
from facealign_jax.methods.regression import mean_distance
from facealign_jax.methods.samples import Columns, Job, sample_key
from facealign_jax.pytrees import record
from facealign_jax.solvers.ridge import Linear

# In face units. It is about 10% of the distance between the outer eye corners.
_WELL_ALIGNED = 0.06


@record
class Verifier:
    encoder: Encoder
    log_odds: Linear

    def __call__(self, canvas: Canvas, shape: Shape) -> Scalar:
        look = self.encoder.look(canvas, shape)
        return jax.nn.sigmoid(self.log_odds(self.encoder(look, look.shape))[0])


def fit_verifier(job: Job, predict: Callable[..., Alignment], aligner: Any) -> Verifier:
    """Learns from the aligner's results on faces, from those knocked askew, and from its results on no face."""
    data = job.data.first_copies(2).map(functools.partial(_align_face_and_backdrop, predict), aligner)
    encoder = fit_encoder(job, job.config.confidence, data.train)
    return Verifier(encoder, fit_classifier(data.map(_examples, encoder), strength=1.0))


def _align_face_and_backdrop(
    predict: Callable[..., Alignment],
    aligner: Any,
    *,
    canvas: Array,
    backdrop: Array,
    shape: Array,
    seed: Array,
) -> Columns:
    def align(image: Canvas) -> Shape:
        return predict(aligner, image, shape, sample_key(seed, 0), 0).shape

    on_face, on_backdrop = jax.lax.map(align, jnp.stack([canvas, backdrop]))
    return {"shape": on_face, "phantom": on_backdrop}


def _examples(
    encoder: Encoder,
    *,
    canvas: Array,
    backdrop: Array,
    shape: Array,
    phantom: Array,
    truth: Array,
    seed: Array,
) -> Columns:
    def example(image_and_shape: tuple[Canvas, Shape]) -> tuple[Array, Array]:
        look = encoder.look(*image_and_shape)
        return encoder(look, look.shape), mean_distance((look.to_face_units(truth) - look.shape).ravel())

    noise = jax.random.normal(sample_key(seed, 1), (4,))
    centre = shape.mean(0)
    askew = similarity(jnp.exp(0.15 * noise[0]), 0.2 * noise[1], centre + 9 * noise[2:])(shape - centre[None])
    images, shapes = jnp.stack([canvas, canvas, backdrop]), jnp.stack([shape, askew, phantom])
    evidence, errors = jax.lax.map(example, (images, shapes))
    label = (errors < _WELL_ALIGNED).at[2].set(False)
    return {"evidence": evidence.astype(jnp.float16), "label": label[:, None].astype(jnp.float32)}
