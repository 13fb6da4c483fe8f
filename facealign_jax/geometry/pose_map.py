"""Head pose by regression from a shape to its rotation, fitted to measured poses.

A rigid face fits predicted points badly: the outline slides with the view, and mouths open.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.geometry.head_pose import camera_angles, rotation_matrix
from facealign_jax.geometry.schemes import Indices
from facealign_jax.geometry.similarity import Shape, Similarity, fit_similarity, similarity
from facealign_jax.platforms import exact
from facealign_jax.pytrees import record, static

_CENTRES, _ROUNDS = 256, 4
# For shapes of unit length: the squared width of a radial basis function, and the ridge.
_SQUARED_WIDTH, _RIDGE = 0.15, 0.005
# In radians: errors beyond this count by their size and not its square, as some labels are far off.
_ROBUST_FROM = 0.05


@record
class PoseMap:
    """A linear map to a rotation's first two rows, from the upright shape and its nearness to some `centres`."""

    mean_shape: Shape
    centres: Float[Array, "centres values"]
    coefficients: Float[Array, "features 6"]
    squared_width: float = static()

    @exact
    def __call__(self, shape: Shape) -> Float[Array, "3"]:
        roll, values = _upright(self.mean_shape, shape)
        rows = (_features(self.centres, self.squared_width, values) @ self.coefficients).reshape(3, 2)
        return camera_angles(*roll(rows).T)


def fit_pose_map(mean_shape: Shape, shapes: np.ndarray, angles: np.ndarray, mirror: Indices) -> PoseMap:
    """Fits the map to shapes and their yaw, pitch and roll, by iteratively reweighted ridge regression."""
    if mirror:
        twins = shapes[:, list(mirror)] * [-1, 1]
        shapes = np.stack([shapes, twins], axis=1).reshape(-1, *shapes.shape[1:])
        angles = np.stack([angles, angles * [-1, 1, -1]], axis=1).reshape(-1, 3)
    rolls, values = jax.vmap(_upright, (None, 0))(mean_shape, jnp.asarray(shapes, jnp.float32))
    rows = jnp.asarray(rotation_matrix(angles)[:, :2].mT, jnp.float32)
    targets = np.asarray(jax.vmap(lambda roll, rows: roll.inverse()(rows).ravel())(rolls, rows), float)
    centres = values[:_CENTRES]
    features, weights = (
        np.asarray(jax.vmap(_features, (None, None, 0))(centres, _SQUARED_WIDTH, values), float),
        np.ones((len(shapes), 1)),
    )
    for _ in range(_ROUNDS):
        gram = features.T @ (weights * features) + _RIDGE * np.eye(features.shape[1])
        coefficients = np.linalg.solve(gram, features.T @ (weights * targets))
        errors = np.linalg.norm(features @ coefficients - targets, axis=1, keepdims=True)
        weights = _ROBUST_FROM / np.maximum(errors, _ROBUST_FROM)
    return PoseMap(mean_shape, centres, jnp.asarray(coefficients, jnp.float32), _SQUARED_WIDTH)


def _upright(mean_shape: Shape, shape: Shape) -> tuple[Similarity, Array]:
    """Gives the shape's roll, and its coordinates without it, centred and of unit length."""
    shape -= shape.mean(0, keepdims=True)
    fit = fit_similarity(mean_shape, shape)
    roll = similarity(angle=jnp.arctan2(fit.b, fit.a + 1e-9))
    values = roll.inverse()(shape).ravel()
    return roll, values * jax.lax.rsqrt(jnp.sum(values**2) + 1e-20)


def _features(centres: Array, squared_width: float, values: Array) -> Array:
    nearness = jnp.exp(-jnp.sum((centres - values[None]) ** 2, axis=1) / squared_width)
    return jnp.concatenate([values, nearness, jnp.ones(1, values.dtype)])
