"""Algorithm 1: training the search.

A stage here begins by learning the distribution that it draws from (lines 14 and 15 of the stage before),
because that reads the same aligned crop as its regressors.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from facealign_jax.batching.columns import batchwise, per_sample
from facealign_jax.config_keys import COUNT, WHOLE, Choice, Keys, Number, within
from facealign_jax.geometry.procrustes import Shapes, align_to
from facealign_jax.geometry.schemes import part_masks
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.cfss.region import Neighbourhood, Posterior, fit_posterior
from facealign_jax.methods.cfss.search import SearchStage, ShapeSpace, sub_region_centre
from facealign_jax.methods.cross_fitting import CrossFitted, add_up, cross_fit
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.regression import (
    REGRESSION_KEYS,
    Pairs,
    Regressor,
    fit_regressor,
    mean_distance,
    pair_moments,
    training_pairs,
)
from facealign_jax.methods.samples import Sample, Split, first_copies, sample_key
from facealign_jax.pytrees import record
from facealign_jax.solvers.linear_regression import ridge
from facealign_jax.solvers.statistics import Moments, weighted_sum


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
        regressors: K.
        solve: Solves Eq. 2 from the moments of the appearances and displacements.
        robustness: How strongly candidates that are far off are weighed down.
        number: The stage's number, which varies each sample's draws.
        axis_name: The mapped axis over which the samples are divided, if any.
    """
    fitted = CrossFitted(stage, (stage,) * len(folds))
    candidates = [_draw_candidates(stage, jnp.asarray(number), fold) for fold in folds]
    for index in range(regressors):
        pairs = [
            _pairs_at_candidates(stage.encoder_of(index), robustness, rows)
            for rows in zip(folds, candidates, strict=True)
        ]
        sums = [pair_moments(own, axis_name=axis_name) for own in pairs]
        step = cross_fit(lambda parts: solve(add_up(parts)), sums)
        candidates = list(map(_regressed, step.out_of_fold, candidates, pairs))
        fitted = CrossFitted(
            _extended(fitted.full, step.full), tuple(map(_extended, fitted.out_of_fold, step.out_of_fold))
        )
    return fitted


def choose_beta(
    stage: SearchStage, choices: Float[Array, " choices"], samples: Sample, axis_name: str | None = None
) -> Float[Array, ""]:
    """Picks the β of Eq. 4 with which lines 7 to 12 put the centres nearest to the samples' truth."""
    return choices[
        weighted_sum(_errors_by_beta(stage, choices, samples), samples.weight, axis_name=axis_name).argmin()
    ]


@record
class Cfss(Cascade):
    KEYS: ClassVar[Keys] = {
        **REGRESSION_KEYS,
        **within("stages", dict.fromkeys(("regressors", "candidates", "training_candidates"), COUNT)),
        **dict.fromkeys(("stages.spread", "stages.pose_jitter", "beta"), Number()),
        "stages.zoom": Number(0.5, 2, optional=True),
        "shape_space": WHOLE,
        "prior_axes": WHOLE._replace(optional=True),
        "sampling": Choice(("posterior", "neighbourhood")),
        "neighbourhood": COUNT,
        "weighting": Choice(("dominant_set", "mean")),
        "replicator_iterations": WHOLE,
    }

    stages: tuple[SearchStage, ...]

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[SearchStage]:
        config, space, encoder = task.config, shape_space(task), task.fit_encoder(settings, data.train)
        candidates = max(1, min(settings.candidates, len(space.shapes) - 2))
        stage = SearchStage(
            space,
            encoder,
            _fit_region(task, space, encoder, data) if settings.number > 1 and settings.spread else None,
            finer=_finer_encoders(task, settings, data.train),
            candidates=min(settings.training_candidates, candidates),
            iterations=config.replicator_iterations if config.weighting == "dominant_set" else 0,
            spread=settings.spread,
            pose_jitter=settings.pose_jitter,
        )
        fitted = fit_stage(
            stage,
            *data.folds,
            regressors=settings.regressors,
            solve=functools.partial(fit_regressor, task, settings, encoder),
            robustness=settings.robustness,
            number=settings.number,
        )
        stage, beta = dataclasses.replace(fitted.full, candidates=candidates), jnp.float32(0)
        if candidates > 2:  # β has no say among fewer
            beta = choose_beta(stage, jnp.float32(config.beta), first_copies(data.validation, 3))
        return fitted._replace(full=stage).map(lambda stage: dataclasses.replace(stage, beta=beta))

    @classmethod
    def advance(cls, task: Task, stage: SearchStage, number: Array, samples: Sample) -> Array:
        return _search_without_own_shape(stage, number, samples)


def shape_space(task: Task) -> ShapeSpace:
    """Builds S, with mirror images. A cap keeps the cost of a sample from growing with the data."""
    size = max(task.config.shape_space, 4) if task.config.shape_space else 2 * len(task.shapes)
    if not (task.scheme.mirror and task.config.augment.mirror):
        return ShapeSpace(task.shapes[:size])
    shapes = task.shapes[: size // 2]
    mirrored = shapes[:, np.array(task.scheme.mirror)] * np.array([[[-1, 1]]], np.float32)
    return ShapeSpace(
        jnp.concatenate([shapes, jax.vmap(align_to, (None, 0))(task.mean_shape, mirrored)]), True
    )


def _finer_encoders(task: Task, settings: ConfigDict, samples: Sample) -> tuple[Encoder, ...]:
    """Fits an encoder for each regressor after the first, on a face that is `zoom` times the last one's size."""
    if (zoom := settings.get("zoom", 1)) == 1:
        return ()
    sizes = (round(settings.face_px * zoom**index) for index in range(1, settings.regressors))
    return tuple(task.fit_encoder(ConfigDict({**settings, "face_px": size}), samples) for size in sizes)


def _extended(stage: SearchStage, regressor: Regressor) -> SearchStage:
    return dataclasses.replace(stage, regressors=(*stage.regressors, regressor))


def _fit_region(
    task: Task, space: ShapeSpace, encoder: Encoder, data: Split[Sample]
) -> Posterior | Neighbourhood:
    if task.config.sampling == "neighbourhood":
        return Neighbourhood(space.shapes.reshape(len(space.shapes), -1), task.config.neighbourhood)
    few = data.first_copies(4)
    masks = part_masks(task.scheme, np.asarray(task.mean_shape))
    return fit_posterior(
        space.shapes, encoder, masks, few.train, few.validation, axes=task.config.get("prior_axes", 0)
    )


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
def _search_without_own_shape(stage: SearchStage, number: Array, sample: Sample) -> Shape:
    return stage(sample.canvas, sample.shape, sample_key(sample.seed, number), sample.face)["shape"]


@per_sample
def _errors_by_beta(stage: SearchStage, choices: Array, sample: Sample) -> Array:
    regressed = stage(sample.canvas, sample.shape, sample_key(sample.seed, 0))["regressed"]
    centres = jax.vmap(lambda beta: sub_region_centre(regressed, beta, stage.iterations)[0])(choices)
    return mean_distance(centres - sample.truth[None])
