"""Section 3: elemental occlusion patterns, and the partial patterns that a few of them make together."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facealign_jax.geometry.schemes import Scheme, part_masks
from facealign_jax.pytrees import record, static


@record
class Patterns:
    """The elemental patterns, how far apart they lie in face units, and the share of faces to occlude."""

    elemental: Bool[Array, "patterns landmarks"]
    distances: Float[Array, "patterns patterns"]
    share: float = static()

    def partial(self, key: PRNGKeyArray) -> Bool[Array, " landmarks"]:
        """Draws the union of up to a third of the elemental patterns, close together as under one object."""
        use, centre, size, ragged = jax.random.split(key, 4)
        total = len(self.elemental)
        count = jax.random.randint(size, (), 1, max(total // 3, 1) + 1) * jax.random.bernoulli(
            use, self.share
        )
        distances = jax.random.choice(centre, self.distances) + 0.15 * jax.random.uniform(ragged, (total,))
        chosen = jnp.argsort(jnp.argsort(distances)) < count
        return jnp.any(self.elemental & chosen[:, None], axis=0)


def occlusion_patterns(scheme: Scheme, mean_shape: np.ndarray, share: float) -> Patterns:
    """Takes the scheme's parts as the elemental patterns: 16 for 68 points, and `part_masks`'s rule otherwise."""
    masks = part_masks(scheme, mean_shape)
    centres = np.stack([mean_shape[mask].mean(0) for mask in masks])
    return Patterns(jnp.asarray(masks), jnp.linalg.norm(centres[:, None] - centres[None], axis=-1), share)
