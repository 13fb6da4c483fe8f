"""Bringing pairs to zero mean and a norm of about 1, as λ assumes, and bringing a learned dictionary back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.batching.columns import summed
from facealign_jax.layers import Linear
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.regression import Pairs
from facealign_jax.methods.srd.algorithms import Dictionary, unwhiten
from facealign_jax.methods.srd.stage import RelationalStage, SparseCoder
from facealign_jax.platforms import exact
from facealign_jax.solvers.signals import Standardised, correlator
from facealign_jax.solvers.sparse_coding import step_sizes
from facealign_jax.solvers.statistics import Moments


class Standardiser(NamedTuple):
    """An appearance becomes `(a − mean) @ whitening`, and a displacement `(s − mean) / spread`."""

    mean_appearance: Array
    whitening: Array
    mean_displacement: Array
    spread: Array

    def appearances(self, rows: Array) -> Standardised:
        return Standardised(rows, self.mean_appearance, self.whitening)

    def displacements(self, rows: Array) -> Standardised:
        return Standardised(
            rows, self.mean_displacement, jnp.eye(rows.shape[1], dtype=jnp.float32) / self.spread
        )

    @exact
    def stage(
        self, config: ConfigDict, encoder: Encoder, dictionary: Dictionary, patterns: int = 0
    ) -> RelationalStage:
        """Folds the standardising into a dictionary that was learned on standardised pairs."""
        atoms = dictionary.coding_atoms
        gram, (_, correlate) = atoms @ atoms.T, correlator(self.appearances(atoms), atoms)
        coder = SparseCoder(correlate, gram, step_sizes(gram), config.penalty, config.iterations)
        shape_atoms = Linear(dictionary.shape_atoms * self.spread, self.mean_displacement)
        appearance_atoms = Linear(unwhiten(dictionary.appearance_atoms, self.whitening), self.mean_appearance)
        return RelationalStage(encoder, coder, shape_atoms, appearance_atoms, patterns)


def fit_standardiser(pairs: Pairs, sums: Moments, whitening: float) -> Standardiser:
    """Finds the pairs' means and scales. `whitening` says how far the appearance's covariance is evened out."""
    mean_appearance, mean_displacement = sums.means()
    spread, count = _spread_and_count(mean_displacement, pairs.displacement, pairs.weight)
    # Few samples leave directions unseen, which whitening would blow up in a new face.
    strength = whitening * jnp.minimum(1, count / (2 * len(mean_appearance))) ** 3
    return Standardiser(
        mean_appearance, _whitening(sums, strength), mean_displacement, spread / sums.mass + 1e-9
    )


@jax.jit
@exact
def _whitening(sums: Moments, strength: Array) -> Array:
    """Finds an upper-triangular W such that `W Wᵀ` is proportional to `(strength Σ / σ² + I)⁻¹`."""
    covariance, identity = sums.covariances()[0], jnp.eye(len(sums.x), dtype=sums.x.dtype)
    root = jnp.linalg.cholesky(strength * covariance / (jnp.diag(covariance).mean() + 1e-12) + identity)
    whitening = jax.scipy.linalg.solve_triangular(root, identity, lower=True).T
    return whitening * jax.lax.rsqrt(jnp.sum(whitening * (covariance @ whitening)) + 1e-12)


@summed
def _spread_and_count(mean: Array, displacements: Array, weights: Array) -> tuple[Array, Array]:
    return jnp.sum(weights * jnp.linalg.norm(displacements - mean[None], axis=1)), jnp.sum(weights > 0)
