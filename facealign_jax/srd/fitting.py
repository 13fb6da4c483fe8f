"""From training pairs to a stage. They are centred and scaled first, since λ means nothing without a scale."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.sdm import Pairs, mean_distance
from facealign_jax.core.batching import summed
from facealign_jax.core.layers import Linear
from facealign_jax.core.platforms import exact
from facealign_jax.solvers.signals import Standardised, as_array, correlator
from facealign_jax.solvers.sparse_coding import step_sizes
from facealign_jax.solvers.statistics import Moments
from facealign_jax.srd.algorithms import Dictionary, unwhiten
from facealign_jax.srd.stage import RelationalStage, SparseCoder, regress


class Sets(NamedTuple):
    """The paper's X, Y and Z. SRD has no occluders, so there Z is X."""

    clear: Pairs
    occluders: Pairs | None
    occluded: Pairs


class Matrices(NamedTuple):
    """The sets as the algorithms take them, with the weights of the faces and of the occluders."""

    displacements: Standardised
    appearances: Standardised
    occluded: Standardised
    weights: Array
    occluders: Standardised | None = None
    occluder_weights: Array | None = None


def standardise(sets: Sets, sums: Moments, s_norm: float, a_norm: float, evenness: float) -> Matrices:
    """Centres the sets by the `sums` of Z, scales S and A to these norms, and evens A's covariance out in part."""
    clear, occluders, occluded = sets
    mean_appearance, mean_displacement = sums.means()
    spread, count = _spread_and_count(mean_displacement, clear.displacement, clear.weight)
    scaling = s_norm / (spread / sums.mass + 1e-9) * jnp.eye(len(sums.y), dtype=jnp.float32)
    # Under two samples a feature leave directions unseen, which whitening would blow up in a new face.
    whitening = a_norm * _whitening(sums, evenness * jnp.minimum(1, count / (2 * len(mean_appearance))) ** 3)
    s = Standardised(clear.displacement, mean_displacement, scaling)
    z = Standardised(occluded.appearance, mean_appearance, whitening, mean_square=float(a_norm) ** 2)
    if occluders is None:
        return Matrices(s, z, z, clear.weight)
    return Matrices(s, z.of(clear.appearance), z, clear.weight, z.of(occluders.appearance), occluders.weight)


def until_converged(dictionaries: Iterator[Dictionary], error: Callable[[Dictionary], Array]) -> Dictionary:
    """Line 5's "while not converged": takes each round's dictionary for as long as its error falls."""
    best, least = next(dictionaries), None
    for dictionary in dictionaries:
        least = error(best) if least is None else least
        if (own := error(dictionary)) >= least:
            break
        best, least = dictionary, own
    return best


def held_out_error(
    matrices: Matrices, pairs: Pairs, l1: float, iterations: int, dictionary: Dictionary
) -> Array:
    """Sums the distances between the pairs' displacements and those that the dictionary finds."""
    found = regress(dictionary, matrices.appearances.of(pairs.appearance), l1, iterations)
    return _total_distance(found, matrices.displacements.of(pairs.displacement), pairs.weight)


@exact
def as_stage(
    encoder: Encoder, matrices: Matrices, dictionary: Dictionary, l1: float, iterations: int, patterns: int
) -> RelationalStage:
    """Builds the standardising of S and A into the dictionary, which has so many elemental `patterns`."""
    s, a, atoms = matrices.displacements, matrices.appearances, dictionary.coding_atoms
    gram = atoms @ atoms.T
    return RelationalStage(
        encoder,
        SparseCoder(correlator(a, atoms)[1], gram, step_sizes(gram), l1, iterations),
        Linear(unwhiten(dictionary.shape_atoms, s.whitening), s.mean),
        Linear(unwhiten(dictionary.appearance_atoms, a.whitening), a.mean),
        patterns,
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


@summed
def _total_distance(found: Array, truth: Standardised, weights: Array) -> Array:
    return jnp.sum((weights > 0) * mean_distance((found - as_array(truth)).reshape(len(found), -1, 2)))
