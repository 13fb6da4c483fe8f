"""Labelling styles: data sets put the same landmark in slightly different places.

Each set gets its own offsets in training, so that the network needn't guess the set from the look of a photo.
A prediction blends them by how unusual the shape is, as one set may have all the turned heads.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.geometry.similarity import Shape
from facealign_jax.kernels import mean_last
from facealign_jax.layers import Linear
from facealign_jax.pytrees import record

# In face units, so that the layers work with numbers near 1: an offset for each value of a state, and a turn.
_OFFSET, _TURN = 0.005, 0.1


@record
class Styles:
    """`moves` give each set's offsets from the landmarks' states, and `gate` gives the logits of their shares."""

    moves: Float[Array, "sources 2 landmarks width"]
    gate: Linear

    @classmethod
    def zeros(cls, sources: int, landmarks: int, width: int) -> "Styles":
        gate = Linear(jnp.zeros((1, sources), jnp.float32), jnp.zeros(sources, jnp.float32))
        return cls(jnp.zeros((sources, 2, landmarks, width), jnp.float32), gate)

    def shares(self, from_mean: Shape) -> Float[Array, " sources"]:
        """Gives each set's share for a shape that lies so far from the mean shape."""
        distance = jnp.sqrt(2 * mean_last(from_mean.ravel() ** 2) + 1e-8)
        return jax.nn.softmax(self.gate.weights[0] * (distance / _TURN - 1) + self.gate.bias)

    def offsets(self, states: Float[Array, "landmarks width"], shares: Float[Array, " sources"]) -> Shape:
        """Blends the sets' offsets from the mean style."""
        moves = sum((share - 1 / len(shares)) * own for share, own in zip(shares, self.moves, strict=True))
        return _OFFSET * states.shape[1] * mean_last(moves * states[None]).T
