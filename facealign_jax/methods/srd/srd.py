"""SRD as a cascade: each stage learns a relational dictionary by the four steps."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import concatenate, summed
from facealign_jax.config_keys import COUNT, WHOLE, Choice, Keys, Number
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.cross_fitting import CrossFitted, add_up, cross_fit
from facealign_jax.methods.regression import PAIR_KEYS, Pairs, mean_distance, pair_moments, pairs_at_estimate
from facealign_jax.methods.samples import Rows, Sample, Split
from facealign_jax.methods.srd.algorithms import Dictionary, Options, four_steps, regress, two_steps
from facealign_jax.methods.srd.stage import RelationalStage
from facealign_jax.methods.srd.standardising import Standardiser, fit_standardiser
from facealign_jax.pytrees import record

DICTIONARY_KEYS: Keys = {
    **PAIR_KEYS,
    **dict.fromkeys(("atoms", "iterations", "rounds", "shape_passes"), COUNT),
    **dict.fromkeys(("penalty", "stages.whitening"), Number()),
    "appearance_passes": WHOLE,
    "code_ridge": Number(1e-6, 1e6),
}


@record
class Srd(Cascade):
    KEYS: ClassVar[Keys] = {**DICTIONARY_KEYS, "learning": Choice(("four_steps", "joint"))}

    stages: tuple[RelationalStage, ...]

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[RelationalStage]:
        config, encoder = task.config, task.fit_encoder(settings, data.train)
        pairs = data.map(functools.partial(pairs_at_estimate, encoder, settings.robustness))

        def fit(train: Pairs, standardiser: Standardiser) -> RelationalStage:
            key, arguments = stage_key(config, settings), solver_arguments(config, standardiser, train)
            if config.learning == "joint":
                return standardiser.stage(config, encoder, two_steps(key, **arguments))
            steps = functools.partial(four_steps, **arguments)
            return standardiser.stage(
                config, encoder, until_converged(steps, key, config, standardiser, pairs.validation)
            )

        return cross_fit_standardised(fit, pairs.folds, pairs.folds, settings.whitening)


def cross_fit_standardised(
    fit: Callable[[Rows, Standardiser], RelationalStage],
    folds: Sequence[Rows],
    pairs: Sequence[Pairs],
    whitening: float,
) -> CrossFitted[RelationalStage]:
    """Cross-fits a stage together with the standardiser of its `pairs`, since whitening overfits too."""
    sums = list(map(pair_moments, pairs))

    def on_folds(chosen: list[int]) -> RelationalStage:
        own_pairs, own_sums = concatenate([pairs[i] for i in chosen]), add_up([sums[i] for i in chosen])
        return fit(concatenate([folds[i] for i in chosen]), fit_standardiser(own_pairs, own_sums, whitening))

    return cross_fit(
        on_folds, [[index] for index in range(len(folds))], lambda parts: list(itertools.chain(*parts))
    )


def stage_key(config: ConfigDict, settings: ConfigDict) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(config.seed), settings.number)


def solver_arguments(config: ConfigDict, standardiser: Standardiser, pairs: Pairs) -> dict[str, Any]:
    """Gives the arguments that `four_steps`, `seven_steps` and `two_steps` share."""
    return {
        "displacements": standardiser.displacements(pairs.displacement),
        "appearances": standardiser.appearances(pairs.appearance),
        "weights": pairs.weight,
        "atoms": config.atoms,
        "l1": config.penalty,
        "options": Options(*map(config.get, Options._fields)),
    }


def until_converged(
    steps: Callable[..., Dictionary],
    key: PRNGKeyArray,
    config: ConfigDict,
    standardiser: Standardiser,
    validation: Pairs,
) -> Dictionary:
    """Takes rounds of `steps` while they lower the validation error, and at most `config.rounds`."""

    def error(dictionary: Dictionary) -> Array:
        found = regress(
            dictionary, standardiser.appearances(validation.appearance), config.penalty, config.iterations
        )
        return _total_distance(standardiser.spread, standardiser.mean_displacement, found, validation)

    best = steps(key, rounds=1)
    for index in range(1, config.rounds):
        dictionary = steps(jax.random.fold_in(key, index), rounds=1, start=best)
        if error(dictionary) >= error(best):
            break
        best = dictionary
    return best


@summed
def _total_distance(spread: Array, mean: Array, found: Array, pairs: Pairs) -> Array:
    misses = spread * found + mean[None] - pairs.displacement
    return jnp.sum((pairs.weight > 0) * mean_distance(misses.reshape(len(misses), -1, 2)))
