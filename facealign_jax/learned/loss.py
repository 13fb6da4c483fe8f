"""What training minimises: every step's landmark loss, and the losses of the last stage's heads."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facealign_jax.cascade.confidence import cross_entropy
from facealign_jax.cascade.samples import Sample, sample_key
from facealign_jax.cascade.sdm import distances
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Scalar, Shape, Shapes, fit_similarity, similarity
from facealign_jax.core.registry import Registry
from facealign_jax.learned.network import LearnedStage

# From each point's offset from the truth, in face units, to its loss.
LandmarkLoss = Callable[[Float[Array, "*points 2"]], Float[Array, "*points"]]

LOSSES: Registry[LandmarkLoss] = Registry("loss", distance=distances)

# In face units: about 8% of the distance between the outer eye corners, the usual bound of a failure.
FAILURE = 0.05

# The shares of the samples that become negatives: their background, or their face sideways or upside down.
_BACKGROUND_SHARE, _TURNED_SHARE = 0.03, 0.02
# The terms' weights, beside 1 for a labelled point after the last step.
_EARLY_STEP_WEIGHT, _UNLABELLED_WEIGHT = 0.2, 0.15
_OCCLUSION_WEIGHT, _CONFIDENCE_WEIGHT = 0.06, 0.012
# In face units: a point's usual error, at which the likelihood pulls as hard as the distance does.
_USUAL_ERROR = 0.015


class Objective(NamedTuple):
    """The config's part of the loss. `facing` are the pairs of points across the eyes and the mouth."""

    loss: LandmarkLoss
    start_jitter: float
    likelihood_weight: float
    gap_weight: float
    facing: np.ndarray


def sample_loss(stages: tuple[LearnedStage, ...], objective: Objective, sample: Sample) -> Scalar:
    """Runs the stages on a sample, or now and then on a negative made from it, and scores them."""
    (canvas, is_face), shape, steps = _face_or_negative(sample), sample.shape, []
    for number, stage in enumerate(stages):
        stage = dataclasses.replace(stage, mean_shape=jax.lax.stop_gradient(stage.mean_shape))
        if number:
            shape = _perturb(sample_key(sample.seed, number), stage.mean_shape, shape, objective.start_jitter)
        pose = stage.pose(shape)
        crop = stage.extractor.crop(canvas, pose)
        shapes, states = stage.descend(crop, pose.inverse()(shape), jax.lax.stop_gradient)
        if stage.styles is not None:
            own_style = jax.nn.one_hot(sample.data_set, len(stage.styles.moves), dtype=shapes.dtype)
            shapes += stage.styles.offsets(states, own_style)[None]
        steps.append(pose(shapes))
        shape = jax.lax.stop_gradient(steps[-1][-1])

    offsets = face_offsets(stage.mean_shape, jnp.concatenate(steps), sample.truth)
    # The likely places of unlabelled points count a little, which keeps them plausible.
    weights = jnp.where(sample.labelled, 1, _UNLABELLED_WEIGHT).astype(offsets.dtype)
    by_point = objective.loss(offsets[-1]) + _EARLY_STEP_WEIGHT * objective.loss(offsets[:-1]).sum(0)
    if stage.precision_head is not None:
        surprise = laplace_surprise(stage.precision_head(states), offsets[-1] / _USUAL_ERROR)
        by_point += objective.likelihood_weight * _USUAL_ERROR * surprise
    on_face = jnp.average(by_point, weights=weights)
    if len(objective.facing):
        upper, lower = objective.facing.T
        gap_errors = weights[upper] * distances(offsets[-1, upper] - offsets[-1, lower])
        on_face += objective.gap_weight * jnp.mean(gap_errors)

    occlusion, confidence = stage.logits(states)
    on_face += _OCCLUSION_WEIGHT * jnp.mean(sample.judged * cross_entropy(occlusion, sample.covered))
    # A soft label also teaches which faces are close to failing. It is 0.9 at three quarters of `FAILURE`.
    error = jax.lax.stop_gradient(distances(offsets[-1]).mean(where=sample.labelled))
    aligned = is_face * jax.nn.sigmoid(8 * jnp.log(FAILURE / error))
    return is_face * on_face + _CONFIDENCE_WEIGHT * cross_entropy(confidence, aligned)


def face_offsets(mean_shape: Shape, shapes: Shapes, truth: Shape) -> Shapes:
    """Gives each point's offset from the truth, in the face units of the truth turned upright."""
    to_face_units = fit_similarity(truth, mean_shape)
    return to_face_units(shapes) - to_face_units(truth)[None]


def laplace_surprise(precision: Float[Array, "landmarks 3"], offsets: Shape) -> Float[Array, " landmarks"]:
    """Gives `‖U e‖ − ½ log det U` for each offset e. `precision` holds the triangular U, its diagonal as logs.

    That is a bivariate Laplace's negative log-likelihood, up to constants. It lets a point slide along an edge,
    where labels disagree, and holds it tight across.
    """
    (log_x, log_y, shear), (x, y) = precision.T / 2, offsets.T
    u, v = jnp.exp(log_x) * x + shear * y, jnp.exp(log_y) * y
    return jnp.sqrt(u**2 + v**2 + 1e-3) - (log_x + log_y) / 2


def _face_or_negative(sample: Sample) -> tuple[Canvas, Bool[Array, ""]]:
    kind, turn = jax.random.uniform(sample_key(sample.seed, 0), (2,), jnp.float32)
    sideways = [jnp.rot90(sample.canvas, turns) for turns in (1, 3)]
    turned = jnp.select([turn < 0.3, turn < 0.6], sideways, sample.canvas[::-1])
    is_face = kind > _BACKGROUND_SHARE + _TURNED_SHARE
    negative = jnp.where(kind < _TURNED_SHARE, turned, sample.background)
    return jnp.where(is_face, sample.canvas, negative), is_face


def _perturb(key: PRNGKeyArray, mean_shape: Shape, shape: Shape, jitter: float) -> Shape:
    """Shrinks the shape toward the mean and applies a random similarity.

    A stage does better on its training faces than on new ones, so the next must learn from worse starts.
    """
    size, scale, turn, *shift = jax.random.normal(key, (5,), jnp.float32)
    pose, amount = fit_similarity(mean_shape, shape), jitter * jnp.abs(size)
    # At a typical jitter of 0.015, the shape keeps about nine tenths of its difference from the mean.
    plainer = mean_shape + (pose.inverse()(shape) - mean_shape) * jnp.exp(-8 * amount)
    nudge = similarity(jnp.exp(2 * amount * scale), 2 * amount * turn, amount * jnp.stack(shift))
    return pose(nudge(plainer))
