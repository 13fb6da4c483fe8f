"""What training minimises: every step's distance from the truth, and the last stage's two log-odds' losses."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.similarity import Scalar, Shape, fit_similarity, similarity
from facealign_jax.methods.learned.passes import Learned
from facealign_jax.methods.regression import mean_distance
from facealign_jax.methods.samples import sample_key

# In face units: about 8% of the distance between the outer eye corners, the usual bound of a failure.
FAILURE = 0.05

_FACE_FREE_SHARE = 0.04
_EARLY_STEP_WEIGHT = 0.3
_HIDDEN_WEIGHT, _ALIGNED_WEIGHT = 0.02, 0.005


def gradients(
    learned: Learned,
    start_jitter: float,
    *,
    canvas: Array,
    backdrop: Array,
    shape: Array,
    truth: Array,
    hidden: Array,
    seed: Array,
    weight: Array,
) -> Learned:
    """The gradient of a batch's summed loss."""

    def total(learned: Learned) -> Scalar:
        samples = (canvas, backdrop, shape, truth, hidden, seed)
        return weight @ jax.vmap(lambda *sample: _loss(learned, start_jitter, *sample))(*samples)

    return jax.grad(total)(learned)


def _loss(
    learned: Learned,
    start_jitter: float,
    canvas: Canvas,
    backdrop: Canvas,
    shape: Shape,
    truth: Shape,
    hidden: Array,
    seed: Array,
) -> Scalar:
    is_face = jax.random.uniform(sample_key(seed, 0)) > _FACE_FREE_SHARE
    canvas, errors = jnp.where(is_face, canvas, backdrop), []
    for number, stage in enumerate(learned.stages):
        stage = dataclasses.replace(stage, mean_shape=jax.lax.stop_gradient(stage.mean_shape))
        if number:
            shape = _unsettle(sample_key(seed, number), stage.mean_shape, shape, start_jitter)
        look = stage.look(canvas, shape)
        descent = stage.descend(look, jax.lax.stop_gradient)
        shapes = look.pose(descent.shapes)
        errors += list(face_unit_errors(stage.mean_shape, shapes, truth))
        shape = jax.lax.stop_gradient(shapes[-1])

    # A soft label also teaches which faces are close to failing.
    aligned = is_face * jax.nn.sigmoid(8 * jnp.log(FAILURE / jax.lax.stop_gradient(errors[-1])))
    on_face = errors[-1] + _EARLY_STEP_WEIGHT * sum(errors[:-1])
    on_face += _HIDDEN_WEIGHT * optax.sigmoid_binary_cross_entropy(descent.hidden, hidden).mean()
    return is_face * on_face + _ALIGNED_WEIGHT * optax.sigmoid_binary_cross_entropy(descent.aligned, aligned)


def face_unit_errors(mean_shape: Shape, shapes: Shapes, truth: Shape) -> Float[Array, " shapes"]:
    to_face_units = fit_similarity(truth, mean_shape)
    return mean_distance((to_face_units(shapes) - to_face_units(truth)[None]).reshape(len(shapes), -1))


def _unsettle(key: PRNGKeyArray, mean_shape: Shape, shape: Shape, jitter: float) -> Shape:
    """A stage does better on its training faces than on new ones, so the next starts from a worse shape."""
    size, scale, turn, *shift = jax.random.normal(key, (5,))
    pose, amount = fit_similarity(mean_shape, shape), jitter * jnp.abs(size)
    plainer = mean_shape + (pose.inverse()(shape) - mean_shape) * jnp.exp(-8 * amount)
    return pose(
        similarity(jnp.exp(2 * amount * scale), 2 * amount * turn, amount * jnp.stack(shift))(plainer)
    )
