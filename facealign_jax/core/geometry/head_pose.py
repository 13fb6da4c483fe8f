"""Head pose under a scaled orthographic camera, by a rigid face or by regression. Depth points away."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.core.geometry.schemes import Indices, Scheme
from facealign_jax.core.geometry.similarity import Shape, Similarity, fit_similarity, similarity
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import record, static

_CENTRES, _REWEIGHTINGS = 256, 4
# For shapes of unit length: the squared width of a radial basis function, and the ridge.
_SQUARED_WIDTH, _RIDGE = 0.15, 0.005
# In radians: errors beyond this count by their size and not its square, as some labels are far off.
_ROBUST_FROM = 0.05


def factorise_face(shapes: np.ndarray, scheme: Scheme) -> np.ndarray:
    """A rigid `[landmarks, 3]` face from many upright views, by Tomasi and Kanade's factorisation (1992).

    The views' average camera looks at it head-on. It is only as good as the views are varied.
    """
    shapes = shapes.astype(float)
    if scheme.mirror:
        shapes = np.concatenate([shapes, shapes[:, list(scheme.mirror)] * [-1, 1]])
    rows = (shapes - shapes.mean(1, keepdims=True)).transpose(2, 0, 1)
    # Expressions move points up and down, and turning moves them sideways, so x shows the depth best.
    flat = rows.mean(1)
    sideways = rows[0] - rows[0] @ np.linalg.pinv(flat) @ flat
    structure = np.concatenate([flat, np.linalg.eigh(sideways.T @ sideways)[1][:, -1:].T])
    across, down = rows @ np.linalg.pinv(structure)

    # The metric upgrade: a true camera's two rows are orthogonal and equally long.
    def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        outer = a[:, :, None] * b[:, None, :]
        return (outer + outer.swapaxes(1, 2)).reshape(-1, 9)

    constraints = np.r_[products(across, across) - products(down, down), 2 * products(across, down)]
    # The flat part is taken as it is, which leaves how depth leans along x and y, and its scale.
    known, unknown = constraints[:, 0] + constraints[:, 4], constraints[:, [2, 5, 8]] * [2, 2, 1]
    *lean, square = np.linalg.lstsq(unknown, -known, rcond=None)[0]
    scale = np.sqrt(max(square - np.dot(lean, lean), 1e-12))
    depth = (structure[2] - np.dot(lean, flat)) / scale
    # One can't tell a face from its hollow mask, but a face's middle is nearer than its rim.
    depth *= np.sign(structure[2] @ np.linalg.norm(flat, axis=0)) or 1
    return np.concatenate([flat, depth[None]]).T.astype(np.float32)


@exact
def pose_angles(face: Float[Array, "landmarks 3"], shape: Shape) -> Float[Array, "3"]:
    """The yaw, pitch and roll in degrees that show `face` as `shape`. Yaw applies first, and roll last."""
    gram = face.T @ face + 1e-9 * jnp.eye(3, dtype=face.dtype)
    # Least squares up to a factor, by the adjugate, which spares `predict` the loading of LAPACK.
    adjugate = jnp.cross(jnp.roll(gram, -1, axis=0), jnp.roll(gram, -2, axis=0))
    return camera_angles(*(adjugate @ face.T @ (shape - shape.mean(0, keepdims=True))).T)


def camera_angles(across: Float[Array, "3"], down: Float[Array, "3"]) -> Float[Array, "3"]:
    """The yaw, pitch and roll of the rotation whose first two rows are nearest to these."""
    across, down = _unit(across), _unit(down)
    middle, apart = _unit(across + down), _unit(across - down)
    across, down = (middle + apart) / 2**0.5, (middle - apart) / 2**0.5
    sight = jnp.cross(across, down)
    yaw, pitch = jnp.arctan2(sight[0], sight[2]), jnp.arctan2(-sight[1], jnp.hypot(sight[0], sight[2]))
    angles = yaw, pitch, jnp.arctan2(-across[1], down[1])
    return jnp.degrees(jnp.stack(angles))


def rotation_matrix(angles: np.ndarray) -> np.ndarray:
    """The `[..., 3, 3]` rotations for yaw, pitch and roll in degrees. They take the head's axes to the image's."""
    from scipy.spatial.transform import Rotation  # slow to import, and `predict` has no use for it

    return Rotation.from_euler("yxz", np.asarray(angles, float) * [-1, -1, 1], degrees=True).as_matrix()


def degrees_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle of the turn from each pose to the other, both given as yaw, pitch and roll."""
    trace = (rotation_matrix(first) * rotation_matrix(second)).sum((-2, -1))
    return np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1)))


def _unit(vector: Array) -> Array:
    return vector * jax.lax.rsqrt(jnp.sum(vector**2) + 1e-20)


@record
class PoseMap:
    """A linear map to a rotation's first two rows, from the upright shape and its nearness to some `centres`.

    A rigid face fits predicted points badly: the outline slides with the view, and mouths open.
    """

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
    features = np.asarray(jax.vmap(_features, (None, None, 0))(centres, _SQUARED_WIDTH, values), float)
    weights = np.ones((len(shapes), 1))
    for _ in range(_REWEIGHTINGS):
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
