"""Section 3: elemental occlusion patterns, and the partial patterns that a few of them make together."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facealign_jax.geometry.schemes import Scheme, part_masks
from facealign_jax.pytrees import record, static


@record
class Patterns:
    """The elemental patterns, and how far apart they lie in face units.

    Attributes:
        share: The share of the faces that get a partial pattern.
        most: A partial pattern joins up to so many elemental ones.
    """

    elemental: Bool[Array, "patterns landmarks"]
    distances: Float[Array, "patterns patterns"]
    share: float = static()
    most: int = static()

    def partial(self, key: PRNGKeyArray) -> Bool[Array, " landmarks"]:
        """Draws the union of a few elemental patterns, close together as under one object."""
        use, centre, size, ragged = jax.random.split(key, 4)
        total = len(self.elemental)
        count = jax.random.randint(size, (), 1, self.most + 1) * jax.random.bernoulli(use, self.share)
        distances = jax.random.choice(centre, self.distances) + 0.15 * jax.random.uniform(ragged, (total,))
        chosen = jnp.argsort(jnp.argsort(distances)) < count
        return jnp.any(self.elemental & chosen[:, None], axis=0)


def occlusion_patterns(scheme: Scheme, mean_shape: np.ndarray, share: float, most: int = 0) -> Patterns:
    """Takes the scheme's parts as the elemental patterns: 16 for 68 points, and `part_masks`'s rule otherwise.

    Without `most`, a partial pattern has up to a third of them.
    """
    masks = part_masks(scheme, mean_shape)
    centres = np.stack([mean_shape[mask].mean(0) for mask in masks])
    distances = jnp.linalg.norm(centres[:, None] - centres[None], axis=-1)
    return Patterns(jnp.asarray(masks), distances, share, most or max(len(masks) // 3, 1))
