"""Converting one kind of box to another."""

from typing import Any

from facealign_jax.pytrees import settings


@settings
class BoxMap:
    """Moves a box's middle `right` and `down` on the face by these shares of its size, and scales it."""

    right: float
    down: float
    scale: float

    def __call__(self, box: Any, roll: Any) -> Any:
        """Gives the square for a face that is turned by `roll` degrees, for NumPy or JAX arrays."""
        numbers = box.__array_namespace__()
        size = numbers.sqrt((box[2] - box[0]) * (box[3] - box[1]))
        cos, sin = numbers.cos(numbers.radians(roll)), numbers.sin(numbers.radians(roll))
        shift = numbers.stack([cos * self.right - sin * self.down, sin * self.right + cos * self.down])
        middle, half = (box[:2] + box[2:]) / 2 + size * shift, size * self.scale / 2
        return numbers.concatenate([middle - half, middle + half])
