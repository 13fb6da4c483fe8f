"""Boxes around faces and their labels, and converting one kind of box to another."""

import math

import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.core.geometry.similarity import AnyArray, as_complex, fit_known
from facealign_jax.core.pytrees import settings

# Boxes are on the same face if they share this much of the smaller one.
_SAME_FACE = 0.6


def box_size(box: np.ndarray) -> float:
    """The side of the square with the box's area."""
    return math.sqrt(float(box[2] - box[0]) * float(box[3] - box[1]))


def known_extent(points: np.ndarray) -> np.ndarray:
    """The smallest box that holds the points that aren't missing."""
    return np.concatenate([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])


def is_extent(box: np.ndarray | None, points: np.ndarray) -> bool:
    """Whether the box says nothing that the points don't."""
    return box is None or np.allclose(box, known_extent(points), rtol=0, atol=1)


def fills_its_box(mean_shape: np.ndarray) -> bool:
    """Whether a model's face units are those of its points' extent, and not of a whole face around them."""
    own = known_extent(mean_shape)
    return np.allclose([box_size(own), *own[:2]], [1, *-own[2:]], atol=0.01)


def fitted_box(shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Gives the box of the face that has these points, where `shape` is such points in face units."""
    factor, centre = fit_known(as_complex(shape), as_complex(points))
    return np.array([centre.real, centre.imag] * 2) + abs(factor) / 2 * np.array([-1, -1, 1, 1])


def on_same_face(boxes: AnyArray, box: AnyArray) -> AnyArray:
    """Tells which of the boxes mostly cover this one or lie in it, for NumPy or JAX arrays."""
    shared = (boxes[:, 2:].clip(max=box[None, 2:]) - boxes[:, :2].clip(min=box[None, :2])).clip(min=0).prod(1)
    smaller = (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(max=(box[2:] - box[:2]).prod())
    return shared >= _SAME_FACE * smaller


@settings
class BoxMap:
    """Moves a box's middle `right` and `down` on the face by these shares of its size, and scales it."""

    right: float
    down: float
    scale: float

    def __call__(self, box: AnyArray, roll: ArrayLike) -> AnyArray:
        """Gives the square for a face that is turned by `roll` degrees, for NumPy or JAX arrays."""
        numbers = box.__array_namespace__()
        size = numbers.sqrt((box[2] - box[0]) * (box[3] - box[1]))
        cos, sin = numbers.cos(numbers.radians(roll)), numbers.sin(numbers.radians(roll))
        shift = numbers.stack([cos * self.right - sin * self.down, sin * self.right + cos * self.down])
        middle, half = (box[:2] + box[2:]) / 2 + size * shift, size * self.scale / 2
        return numbers.concatenate([middle - half, middle + half])
