"""Algorithm 1: training the search.

A stage here begins by learning the distribution that it draws from (lines 14 and 15 of the stage before),
because that reads the same aligned crop as its regressors.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import (
    CrossFitted,
    Sample,
    add_up,
    cross_fit,
    sample_key,
)
from facealign_jax.cascade.sdm import (
    Pairs,
    Regressor,
    mean_distance,
    pair_moments,
    training_pairs,
)
from facealign_jax.cfss.stage import SearchStage, ShapeSpace, sub_region_centre
from facealign_jax.core.batching import batchwise, per_sample
from facealign_jax.core.geometry.schemes import Indices
from facealign_jax.core.geometry.similarity import Shape, Shapes, align_to
from facealign_jax.solvers.statistics import Moments, ridge, weighted_sum


def fit_stage(
    stage: SearchStage,
    *folds: Sample,
    regressors: int = 3,
    solve: Callable[[Moments], Regressor] = lambda sums: ridge(sums, 0.1),
    robustness: float = 0.0,
    number: ArrayLike = 1,
    axis_name: str | None = None,
) -> CrossFitted[SearchStage]:
    """Lines 4 to 6: draws each sample's candidates, and adds regressors that move them to its truth in turn.

    Args:
        stage: Its shape space, encoders, distribution P and number of candidates are used as they are.
        folds: One batch of samples, as in the paper, or several to cross-fit each regressor.
        regressors: Their number, K.
        solve: Solves Eq. 2 from the moments of the appearances and displacements.
        robustness: How strongly candidates that are far off are weighed down.
        number: The stage's number, which varies each sample's draws.
        axis_name: The mapped axis over which the samples are divided, if any.

    Returns:
        The fitted stage as `full`, and as `out_of_fold` the stage that each fold was left out of.
    """
    fitted = CrossFitted(stage, (stage,) * len(folds))
    candidates = [_draw_candidates(stage, jnp.asarray(number), fold) for fold in folds]
    for index in range(regressors):
        encoder, rows = stage.encoder_of(index), zip(folds, candidates, strict=True)
        pairs = [_pairs_at_candidates(encoder, robustness, own) for own in rows]
        sums = [pair_moments(own, axis_name=axis_name) for own in pairs]
        step = cross_fit(lambda parts: solve(add_up(parts)), sums)
        candidates = list(map(_regressed, step.out_of_fold, candidates, pairs))
        out_of_fold = tuple(map(_extended, fitted.out_of_fold, step.out_of_fold))
        fitted = CrossFitted(_extended(fitted.full, step.full), out_of_fold)
    return fitted


def choose_beta(
    stage: SearchStage, choices: Float[Array, " choices"], samples: Sample, axis_name: str | None = None
) -> Float[Array, ""]:
    """Picks the β of Eq. 4 with which lines 7 to 12 put the centres nearest to the samples' truth."""
    errors = weighted_sum(_errors_by_beta(stage, choices, samples), samples.weight, axis_name=axis_name)
    return choices[errors.argmin()]


def shape_space(mean_shape: Shape, shapes: Shapes, mirror: Indices, most: int) -> ShapeSpace:
    """Builds S, with mirror images. It has at `most` so many shapes, to bound a sample's cost, or all for 0."""
    size = max(most, 4) if most else 2 * len(shapes)
    if not mirror:
        return ShapeSpace(shapes[:size])
    twins = shapes[: size // 2, np.array(mirror)] * np.array([[[-1, 1]]], np.float32)
    both = jnp.concatenate([shapes[: size // 2], jax.vmap(align_to, (None, 0))(mean_shape, twins)])
    return ShapeSpace(both, mirrored=True)


def _extended(stage: SearchStage, regressor: Regressor) -> SearchStage:
    return dataclasses.replace(stage, regressors=(*stage.regressors, regressor))


@per_sample
def _draw_candidates(stage: SearchStage, number: Array, sample: Sample) -> Shapes:
    crop = stage.encoder.crop(sample.canvas, sample.shape)
    return stage.draw_candidates(crop, sample_key(sample.seed, number), sample.face)


@per_sample
def _pairs_at_candidates(encoder: Encoder, robustness: float, row: tuple[Sample, Shapes]) -> Pairs:
    sample, candidates = row
    return training_pairs(encoder, robustness, encoder.crop(sample.canvas, sample.shape), candidates, sample)


@batchwise
def _regressed(regressor: Regressor, candidates: Array, pairs: Pairs) -> Array:
    return candidates + regressor(pairs.appearance).reshape(candidates.shape)


@per_sample
def search_without_own_shape(stage: SearchStage, number: Array, sample: Sample) -> Shape:
    """Lines 7 to 12: moves a training sample to its sub-region's centre."""
    return stage(sample.canvas, sample.shape, sample_key(sample.seed, number), sample.face)["shape"]


@per_sample
def _errors_by_beta(stage: SearchStage, choices: Array, sample: Sample) -> Array:
    regressed = stage(sample.canvas, sample.shape, sample_key(sample.seed, 0))["regressed"]
    centres = jax.vmap(lambda beta: sub_region_centre(regressed, beta, stage.iterations)[0])(choices)
    return mean_distance(centres - sample.truth[None])
