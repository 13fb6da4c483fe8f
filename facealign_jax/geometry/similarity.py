"""Similarity transforms: rotation, uniform scale and shift."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.kernels import mean_last

Shape = Float[Array, "landmarks 2"]
Points = Float[Array, "*points 2"]
Box = Float[Array, "4"]
Scalar = Float[Array, ""]


class Similarity(NamedTuple):
    """`(x, y) → (a x − b y, b x + a y) + shift`, written out so that no device rounds it as a matmul."""

    a: Scalar
    b: Scalar
    shift: Float[Array, "2"]

    def __call__(self, points: Points) -> Points:
        x, y = points[..., 0], points[..., 1]
        return jnp.stack(
            [self.a * x - self.b * y + self.shift[0], self.b * x + self.a * y + self.shift[1]], axis=-1
        )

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


def fit_known(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex]:
    """Fits `target = factor · source + shift`, with points as `x + iy`, to those that aren't missing."""
    known = np.isfinite(target[:, 0])
    rows = np.c_[source[known] @ [1, 1j], np.ones(known.sum())]
    factor, shift = np.linalg.lstsq(rows, target[known] @ [1, 1j], rcond=None)[0]
    return factor, shift


def extent(shape: Shape) -> Box:
    """The smallest box that holds the shape."""
    return jnp.concatenate([shape.min(0), shape.max(0)])


def outside(points: Any, box: Any) -> Any:
    """Which points lie outside the box, for NumPy or JAX arrays."""
    x, y = points[..., 0], points[..., 1]
    return (x < box[0]) | (y < box[1]) | (x > box[2]) | (y > box[3])


def box_frame(box: Box) -> Similarity:
    """Takes the unit square around 0 to the square with the box's centre and area."""
    width, height = box[2:] - box[:2]
    return similarity(jnp.sqrt(width * height), shift=(box[:2] + box[2:]) / 2)
