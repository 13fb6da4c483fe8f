"""What training minimises: every step's landmark loss, and the cross-entropies of the last stage's two heads."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.similarity import Scalar, Shape, fit_similarity, similarity
from facealign_jax.methods.classifier import cross_entropy
from facealign_jax.methods.learned.network import LearnedStage
from facealign_jax.methods.regression import distances
from facealign_jax.methods.samples import Sample, sample_key
from facealign_jax.registry import Registry

# From each point's offset from the truth, in face units, to its loss.
LandmarkLoss = Callable[[Float[Array, "*points 2"]], Float[Array, "*points"]]

LOSSES: Registry[LandmarkLoss] = Registry("loss", distance=distances)

# In face units: about 8% of the distance between the outer eye corners, the usual bound of a failure.
FAILURE = 0.05

_NEGATIVE_SHARE = 0.04
_EARLY_STEP_WEIGHT = 0.3
_OCCLUSION_WEIGHT, _CONFIDENCE_WEIGHT = 0.02, 0.005


def sample_loss(
    stages: tuple[LearnedStage, ...], loss: LandmarkLoss, start_jitter: float, sample: Sample
) -> Scalar:
    """Runs the stages on a sample, or now and then on its background as a negative, and scores them."""
    is_face = jax.random.uniform(sample_key(sample.seed, 0), dtype=jnp.float32) > _NEGATIVE_SHARE
    canvas, shape, losses = jnp.where(is_face, sample.canvas, sample.background), sample.shape, []
    for number, stage in enumerate(stages):
        stage = dataclasses.replace(stage, mean_shape=jax.lax.stop_gradient(stage.mean_shape))
        if number:
            shape = _perturb(sample_key(sample.seed, number), stage.mean_shape, shape, start_jitter)
        crop = stage.crop(canvas, shape)
        descent = stage.descend(crop, jax.lax.stop_gradient)
        shapes = crop.pose(descent.shapes)
        losses += list(landmark_losses(stage.mean_shape, shapes, sample, loss))
        shape = jax.lax.stop_gradient(shapes[-1])

    # A soft label also teaches which faces are close to failing.
    error = jax.lax.stop_gradient(landmark_losses(stage.mean_shape, shape[None], sample)[0])
    aligned = is_face * jax.nn.sigmoid(8 * jnp.log(FAILURE / error))
    on_face = losses[-1] + _EARLY_STEP_WEIGHT * sum(losses[:-1])
    on_face += _OCCLUSION_WEIGHT * cross_entropy(descent.occlusion, sample.covered).mean(
        where=sample.labelled
    )
    return is_face * on_face + _CONFIDENCE_WEIGHT * cross_entropy(descent.confidence, aligned)


def landmark_losses(
    mean_shape: Shape, shapes: Shapes, sample: Sample, loss: LandmarkLoss = distances
) -> Float[Array, " shapes"]:
    """Averages the loss over each shape's labelled points."""
    to_face_units = fit_similarity(sample.truth, mean_shape)
    return loss(to_face_units(shapes) - to_face_units(sample.truth)[None]).mean(
        -1, where=sample.labelled[None]
    )


def _perturb(key: PRNGKeyArray, mean_shape: Shape, shape: Shape, jitter: float) -> Shape:
    """Shrinks the shape toward the mean and applies a random similarity.

    A stage does better on its training faces than on new ones, so the next must learn from worse starts.
    """
    size, scale, turn, *shift = jax.random.normal(key, (5,), jnp.float32)
    pose, amount = fit_similarity(mean_shape, shape), jitter * jnp.abs(size)
    plainer = mean_shape + (pose.inverse()(shape) - mean_shape) * jnp.exp(-8 * amount)
    return pose(
        similarity(jnp.exp(2 * amount * scale), 2 * amount * turn, amount * jnp.stack(shift))(plainer)
    )
