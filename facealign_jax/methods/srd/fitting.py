"""Fitting a stage of SRD or OSRD: pairs are centred and scaled, since λ means nothing without a scale."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.batching.columns import concatenate, summed
from facealign_jax.config_keys import COUNT, WHOLE, Keys, Number
from facealign_jax.layers import Linear
from facealign_jax.methods.cross_fitting import CrossFitted, add_up, cross_fit
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.regression import PAIR_KEYS, Pairs, mean_distance, pair_moments
from facealign_jax.methods.samples import Split
from facealign_jax.methods.srd import algorithms
from facealign_jax.methods.srd.algorithms import Dictionary, Options
from facealign_jax.methods.srd.stage import RelationalStage, SparseCoder
from facealign_jax.platforms import exact
from facealign_jax.solvers.signals import Standardised, correlator
from facealign_jax.solvers.sparse_coding import step_sizes
from facealign_jax.solvers.statistics import Moments

DICTIONARY_KEYS: Keys = {
    **PAIR_KEYS,
    **dict.fromkeys(("atoms", "iterations", "rounds", "shape_passes"), COUNT),
    **dict.fromkeys(("penalty", "stages.whitening"), Number()),
    **dict.fromkeys(("stages.displacement_norm", "stages.appearance_norm"), Number(1e-3, 1e3, optional=True)),
    "appearance_passes": WHOLE,
    "code_ridge": Number(1e-6, 1e6),
}


class Sets(NamedTuple):
    """The paper's X, Y and Z. SRD has no occluders, so there Z is X."""

    clear: Pairs
    occluders: Pairs | None
    occluded: Pairs


def fit_dictionaries(
    config: ConfigDict,
    settings: ConfigDict,
    encoder: Encoder,
    data: Split[Sets],
    patterns: Array | None = None,
) -> CrossFitted[RelationalStage]:
    """Cross-fits a stage by the four steps or, with elemental `patterns`, by the seven."""
    key = jax.random.fold_in(jax.random.key(config.seed), settings.number)
    options, is_joint = Options(*map(config.get, Options._fields)), config.get("learning") == "joint"
    if is_joint:  # a longer S would take the codes over, and leave the appearance no say in them
        settings = ConfigDict({**settings, "displacement_norm": settings.get("appearance_norm", 1)})

    def fit(parts: list[tuple[Sets, Moments]]) -> RelationalStage:
        folds, sums = zip(*parts, strict=True)
        clear, occluders, occluded = concatenate(folds)
        # Whitening overfits too, so each fit has its own.
        s, a = _standardise(clear, add_up(sums), settings)
        shared: dict[str, Any] = dict(
            atoms=config.atoms, l1=config.penalty, weights=clear.weight, options=options
        )
        if occluders is None and is_joint:
            return _as_stage(config, encoder, s, a, algorithms.two_steps(key, s, a, **shared))
        steps: Callable[..., Dictionary] = algorithms.four_steps
        if occluders is not None:
            steps = algorithms.seven_steps
            shared |= dict(occluders=a.of(occluders.appearance), occluded=a.of(occluded.appearance))
            shared |= dict(patterns=patterns, occlusion_atoms=config.occlusion_atoms)
            shared |= dict(occluder_weights=occluders.weight)
        one_round = functools.partial(steps, displacements=s, appearances=a, rounds=1, **shared)

        def error(dictionary: Dictionary) -> Array:
            pairs = data.validation.clear
            found = algorithms.regress(dictionary, a.of(pairs.appearance), config.penalty, config.iterations)
            return _total_distance(found, s.of(pairs.displacement), pairs.weight)

        best = one_round(key)
        for index in range(1, config.rounds):
            if error(dictionary := one_round(jax.random.fold_in(key, index), start=best)) >= error(best):
                break
            best = dictionary
        return _as_stage(config, encoder, s, a, best)

    return cross_fit(fit, [(fold, pair_moments(fold.occluded)) for fold in data.folds])


def _standardise(pairs: Pairs, sums: Moments, settings: ConfigDict) -> tuple[Standardised, Standardised]:
    """Gives S and A, with the stage's norms. Its `whitening` says how far A's covariance is evened out."""
    mean_appearance, mean_displacement = sums.means()
    spread, count = _spread_and_count(mean_displacement, pairs.displacement, pairs.weight)
    scaling = settings.get("displacement_norm", 1) / (spread / sums.mass + 1e-9)
    # Few samples leave directions unseen, which whitening would blow up in a new face.
    strength = settings.whitening * jnp.minimum(1, count / (2 * len(mean_appearance))) ** 3
    whitening = settings.get("appearance_norm", 1) * _whitening(sums, strength)
    return (
        Standardised(
            pairs.displacement, mean_displacement, scaling * jnp.eye(len(sums.y), dtype=jnp.float32)
        ),
        Standardised(pairs.appearance, mean_appearance, whitening),
    )


@exact
def _as_stage(
    config: ConfigDict, encoder: Encoder, s: Standardised, a: Standardised, dictionary: Dictionary
) -> RelationalStage:
    """Folds the standardising of S and A into the dictionary."""
    atoms, occlusion_atoms = dictionary.coding_atoms, len(dictionary.coding_atoms) - config.atoms
    gram = atoms @ atoms.T
    return RelationalStage(
        encoder,
        SparseCoder(correlator(a, atoms)[1], gram, step_sizes(gram), config.penalty, config.iterations),
        Linear(algorithms.unwhiten(dictionary.shape_atoms, s.whitening), s.mean),
        Linear(algorithms.unwhiten(dictionary.appearance_atoms, a.whitening), a.mean),
        patterns=occlusion_atoms and occlusion_atoms // config.occlusion_atoms,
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
    return jnp.sum((weights > 0) * mean_distance((found - truth.values()).reshape(len(found), -1, 2)))
