"""Similarity transforms, which are a rotation, a uniform scale and a shift, and aligning shapes by them."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.kernels import mean_last

Shape = Float[Array, "landmarks 2"]
Points = Float[Array, "*points 2"]
Box = Float[Array, "4"]
Scalar = Float[Array, ""]
# For the functions that serve both the host and `jit`.
AnyArray = TypeVar("AnyArray", np.ndarray, Array)

Shapes = Float[Array, "shapes landmarks 2"]


class Similarity(NamedTuple):
    """`(x, y) → (a x − b y, b x + a y) + shift`, written out so that no device rounds it as a matmul."""

    a: Scalar
    b: Scalar
    shift: Float[Array, "2"]

    def __call__(self, points: Points) -> Points:
        x, y = points[..., 0], points[..., 1]
        a, b, shift = self
        return jnp.stack([a * x - b * y + shift[0], b * x + a * y + shift[1]], axis=-1)

    def inverse(self) -> "Similarity":
        squared_scale = self.a**2 + self.b**2
        linear = Similarity(self.a / squared_scale, -self.b / squared_scale, jnp.zeros(2, self.shift.dtype))
        return linear._replace(shift=-linear(self.shift))


def similarity(scale: ArrayLike = 1.0, angle: ArrayLike = 0.0, shift: ArrayLike | None = None) -> Similarity:
    """Scales, turns by `angle` radians (clockwise on screen), then shifts."""
    offset = jnp.zeros(2, jnp.float32) if shift is None else jnp.asarray(shift, jnp.float32)
    return Similarity(jnp.cos(angle) * scale, jnp.sin(angle) * scale, offset)


def fit_similarity(source: Shape, target: Shape) -> Similarity:
    """The similarity T, without reflection, that minimises `‖T(source) − target‖²`."""
    both = jnp.concatenate([source, target], axis=1).T
    means = mean_last(both)
    x, y, u, v = both - means[:, None]
    energy, a, b = mean_last(jnp.stack([x**2 + y**2, x * u + y * v, x * v - y * u]))
    linear = Similarity(a / energy, b / energy, jnp.zeros(2, both.dtype))
    return linear._replace(shift=means[2:] - linear(means[:2]))


def fit_known(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `fit_similarity` in NumPy: fits `target = factor · source + shift` to the points that both have.

    The points are `x + iy`, or NaN if they are missing. Leading axes broadcast.
    """
    known = np.isfinite(source + target)
    source, target = (np.where(known, points, 0) for points in (source, target))
    middle, goal = (points.sum(-1) / known.sum(-1) for points in (source, target))
    centred = known * (source - middle[..., None])
    factor = np.vecdot(centred, target) / np.vecdot(centred, centred).real.clip(1e-12)
    return factor, goal - factor * middle


def as_complex(points: np.ndarray) -> np.ndarray:
    """Turns `(x, y)` into `x + iy`, with which a scale and a rotation are one factor."""
    return points @ np.array([1, 1j])


def extent(shape: Shape) -> Box:
    """The smallest box that holds the shape."""
    return jnp.concatenate([shape.min(0), shape.max(0)])


def outside(points: AnyArray, box: Array | np.ndarray) -> AnyArray:
    """Which points lie outside the box, for NumPy or JAX arrays."""
    x, y = points[..., 0], points[..., 1]
    return (x < box[0]) | (y < box[1]) | (x > box[2]) | (y > box[3])


def box_frame(box: Box) -> Similarity:
    """Takes the unit square around 0 to the square with the box's centre and area."""
    width, height = box[2:] - box[:2]
    return similarity(jnp.sqrt(width * height), shift=(box[:2] + box[2:]) / 2)


def align_to(reference: Shape, shape: Shape) -> Shape:
    """The shape with its pose removed: the least-squares fit of `reference` to the result is the identity."""
    return fit_similarity(reference, shape).inverse()(shape)


@jax.jit
def generalised_procrustes(shapes: Shapes) -> tuple[Shape, Shapes]:
    """The mean shape in face units, upright as the shapes are on average, and every shape aligned to it."""

    def in_face_units(shape: Shape) -> Shape:
        return box_frame(extent(shape)).inverse()(shape)

    def improve(_: int, mean: Shape) -> Shape:
        fitted = jax.vmap(lambda shape: fit_similarity(shape, mean)(shape))(shapes)
        return in_face_units(fitted.mean(0))

    mean = jax.lax.fori_loop(0, 10, improve, jax.vmap(in_face_units)(shapes).mean(0))
    return mean, jax.vmap(align_to, (None, 0))(mean, shapes)


def in_units_of(mean_shape: np.ndarray, shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Takes points from the image to the face units in which `shape` lies upright on the mean shape."""
    factor, shift = fit_known(as_complex(mean_shape), as_complex(shape))
    moved = (as_complex(points) - shift) / factor
    return np.stack([moved.real, moved.imag], axis=-1)
