"""SRD and OSRD: from a config to the calls of Algorithms 1 and 2."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import CrossFitted, Sample, Split, add_up, cross_fit
from facealign_jax.cascade.sdm import pair_moments, pairs_at_estimate
from facealign_jax.core.batching import concatenate
from facealign_jax.core.config_keys import AMOUNT, COUNT, WHOLE, Choice, Keys, Number, section
from facealign_jax.solvers.statistics import Moments
from facealign_jax.srd.algorithms import Dictionary, Options, four_steps, seven_steps, two_steps
from facealign_jax.srd.fitting import Matrices, Sets, as_stage, held_out_error, standardise, until_converged
from facealign_jax.srd.occlusion import (
    Osrd,
    Patterns,
    fit_occlusion_head,
    move_occluded,
    occlusion_patterns,
    three_sets,
)
from facealign_jax.srd.stage import RelationalStage
from facealign_jax.training.stagewise import ENCODER_KEYS, PAIR_KEYS, PENALTY, Stagewise, Task

_DICTIONARY_KEYS: Keys = {
    **PAIR_KEYS,
    **dict.fromkeys(("atoms", "iterations", "rounds", "shape_passes"), COUNT),
    **dict.fromkeys(("penalty", "stages.whitening"), AMOUNT),
    **dict.fromkeys(("stages.displacement_norm", "stages.appearance_norm"), Number(1e-3, 1e3)),
    "appearance_passes": WHOLE,
    "code_ridge": PENALTY,
}


class SrdStages(Stagewise):
    KEYS: ClassVar[Keys] = {**_DICTIONARY_KEYS, "learning": Choice(("four_steps", "joint"))}

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[RelationalStage]:
        encoder, shared = task.fit_encoder(settings, data.train), _shared_arguments(task.config)
        pairs = data.map(functools.partial(pairs_at_estimate, encoder, settings.robustness))
        sets = pairs.map(lambda own: Sets(own, None, own))

        def by_four_steps(key: PRNGKeyArray, rows: Matrices, is_full: bool) -> Iterator[Dictionary]:
            steps = functools.partial(four_steps, weights=rows.weights, **shared)
            return _rounds(task, settings, is_full, key, steps, rows.displacements, rows.appearances)

        def jointly(key: PRNGKeyArray, rows: Matrices, is_full: bool) -> Iterator[Dictionary]:
            yield two_steps(key, rows.displacements, rows.appearances, weights=rows.weights, **shared)

        if task.config.learning == "four_steps":
            return _cross_fit(task, settings, encoder, sets, by_four_steps, patterns=0)
        # A longer S would take the codes over, and leave the appearance no say in them.
        alike = ConfigDict({**settings, "displacement_norm": settings.appearance_norm})
        return _cross_fit(task, alike, encoder, sets, jointly, patterns=0)


class OsrdStages(Stagewise):
    KEYS: ClassVar[Keys] = {**_DICTIONARY_KEYS, "occlusion_atoms": COUNT, "occluded_share": AMOUNT}

    @classmethod
    def config_keys(cls, config: ConfigDict) -> Keys:
        return {**cls.KEYS, "most_patterns": WHOLE, **section(config, "occlusion", ENCODER_KEYS)}

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[RelationalStage]:
        patterns, encoder = _patterns(task), task.fit_encoder(settings, data.train)
        sets = data.map(functools.partial(three_sets, patterns, encoder, settings.robustness))
        shared = _shared_arguments(task.config) | {"occlusion_atoms": task.config.occlusion_atoms}

        def by_seven_steps(key: PRNGKeyArray, rows: Matrices, is_full: bool) -> Iterator[Dictionary]:
            own: dict[str, Any] = shared | {"occluder_weights": rows.occluder_weights}
            matrices = rows.displacements, rows.appearances, rows.occluders, rows.occluded
            steps = functools.partial(seven_steps, weights=rows.weights, **own)
            return _rounds(task, settings, is_full, key, steps, *matrices, patterns.elemental)

        return _cross_fit(task, settings, encoder, sets, by_seven_steps, len(patterns.elemental))

    @classmethod
    def advance(cls, task: Task, stage: RelationalStage, number: Array, samples: Sample) -> Array:
        return move_occluded(_patterns(task), stage, samples)

    @classmethod
    def assemble(cls, task: Task, stages: tuple[RelationalStage, ...], data: Split[Sample]) -> Osrd:
        stages_read, settings = max(1, len(stages) - task.config.refine_from + 1), task.config.occlusion
        encoder = task.fit_encoder(settings, data.train.at(data.train.truth)) if settings else None
        return Osrd(stages, fit_occlusion_head(stages, stages_read, encoder, data), stages_read, encoder)


def _shared_arguments(config: ConfigDict) -> dict[str, Any]:
    options = Options(*(config[name] for name in Options._fields))
    return {"atoms": config.atoms, "l1": config.penalty, "options": options}


def _patterns(task: Task) -> Patterns:
    share, most = task.config.occluded_share, task.config.most_patterns
    return occlusion_patterns(task.scheme, np.asarray(task.mean_shape), share, most)


def _rounds(
    task: Task, settings: ConfigDict, is_full: bool, key: PRNGKeyArray, steps: Callable, *matrices: object
) -> Iterator[Dictionary]:
    """Yields the dictionary after each round of the steps. The fit to all the folds logs its statistics."""
    learnt = None
    for number in range(1, task.config.rounds + 1):
        own_key = key if learnt is None else jax.random.fold_in(key, number - 1)
        learnt = steps(own_key, *matrices, rounds=1, start=learnt, statistics=is_full)
        if is_full:
            learnt, ((objective,), (sparsity,)) = learnt
            figures = f"objective {objective:.4f}, sparsity {sparsity:.1%}"
            task.note(f"stage {settings.number}, round {number}: {figures}")
        yield learnt


def _cross_fit(
    task: Task, settings: ConfigDict, encoder: Encoder, data: Split[Sets], learn: Callable, patterns: int
) -> CrossFitted[RelationalStage]:
    """Makes each stage of the last of `learn`'s dictionaries that lowers the validation error."""
    config, key = task.config, jax.random.fold_in(jax.random.key(task.config.seed), settings.number)

    def fit(parts: list[tuple[Sets, Moments]]) -> RelationalStage:
        folds, sums = zip(*parts, strict=True)
        # Whitening overfits too, so each fit has its own.
        scales = settings.displacement_norm, settings.appearance_norm, settings.whitening
        rows = standardise(concatenate(folds), add_up(sums), *scales)
        lasso = config.penalty, config.iterations
        error = functools.partial(held_out_error, rows, data.validation.clear, *lasso)
        best = until_converged(learn(key, rows, len(parts) == len(data.folds)), error)
        return as_stage(encoder, rows, best, *lasso, patterns)

    return cross_fit(fit, [(fold, pair_moments(fold.occluded)) for fold in data.folds])
