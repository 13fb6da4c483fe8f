"""Algorithm 1: training the search.

A stage here begins by learning the distribution that it draws from (steps 14 and 15 of the stage before),
because that reads the same re-cropped map as its regressors.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.geometry.procrustes import align_to
from facealign_jax.geometry.schemes import part_masks
from facealign_jax.methods.cascade import fit_stages
from facealign_jax.methods.cfss.region import Neighbourhood, Posterior, fit_posterior
from facealign_jax.methods.cfss.search import Cfss, SearchStage, ShapeSpace, sub_region_centre
from facealign_jax.methods.cross_fitting import CrossFitted, cross_fit
from facealign_jax.methods.encoder import Encoder, fit_encoder
from facealign_jax.methods.regression import (
    Regressor,
    fit_regressor,
    mean_distance,
    pairs_at_estimate,
    training_pairs,
)
from facealign_jax.methods.samples import Columns, Job, Samples, Split, map_rows, sample_key


def fit(job: Job) -> Cfss:
    space = shape_space(job)
    return Cfss(fit_stages(job, functools.partial(_fit_stage, job, space), job.data))


def shape_space(job: Job) -> ShapeSpace:
    """S, with mirror images, capped so that the cost of a sample doesn't grow with the data."""
    if not (job.scheme.mirror and job.config.augment.mirror):
        shapes = job.shapes[: job.config.shape_space]
        return ShapeSpace(shapes, jnp.arange(len(shapes)))
    shapes = job.shapes[: job.config.shape_space // 2]
    mirrored = shapes[:, np.array(job.scheme.mirror)] * np.array([[[-1, 1]]], np.float32)
    mirrored = jax.vmap(align_to, (None, 0))(job.mean_shape, mirrored)
    return ShapeSpace(jnp.concatenate([shapes, mirrored]), jnp.tile(jnp.arange(len(shapes)), 2))


def _fit_stage(job: Job, space: ShapeSpace, settings: ConfigDict, data: Split) -> CrossFitted[SearchStage]:
    config = job.config
    encoder = fit_encoder(job, settings, data.train)
    candidates = max(1, min(settings.candidates, len(space.shapes) - 2))
    stage = SearchStage(
        space,
        encoder,
        _fit_region(job, space, encoder, data) if settings.number > 1 and settings.spread else None,
        regressors=(),
        beta=jnp.float32(0),
        candidates=min(settings.training_candidates, candidates),
        iterations=config.replicator_iterations if config.weighting == "dominant_set" else 0,
        spread=settings.spread,
        pose_jitter=settings.pose_jitter,
    )
    fitted = CrossFitted(stage, (stage,) * len(data.train.groups))
    for _ in range(settings.regressors):  # steps 4 to 6
        pairs = data.train.map_each(_pairs_at_candidates, fitted.stand_ins, settings.number)
        step = cross_fit(
            lambda _, sums: fit_regressor(job, settings, encoder, sums), pairs, settings.robustness
        )
        fitted = CrossFitted(
            _with(fitted.whole, step.whole), tuple(map(_with, fitted.stand_ins, step.stand_ins))
        )

    stage = dataclasses.replace(fitted.whole, candidates=candidates)
    # Steps 7 to 12 have nothing to learn but β, which has no say among fewer than three candidates.
    beta = _best_beta(stage, jnp.array(config.beta), data.validation) if candidates > 2 else stage.beta
    return CrossFitted(stage, fitted.stand_ins).map(lambda stage: dataclasses.replace(stage, beta=beta))


def _with(stage: SearchStage, regressor: Regressor) -> SearchStage:
    return dataclasses.replace(stage, regressors=(*stage.regressors, regressor))


def _fit_region(job: Job, space: ShapeSpace, encoder: Encoder, data: Split) -> Posterior | Neighbourhood:
    shapes = space.shapes.reshape(len(space.shapes), -1)
    if job.config.sampling == "neighbourhood":
        return Neighbourhood(shapes, job.config.neighbourhood)
    masks = part_masks(job.scheme, np.asarray(job.mean_shape))
    return fit_posterior(
        shapes, masks, len(encoder.centre), data.first_copies(4).map(pairs_at_estimate, encoder)
    )


def _pairs_at_candidates(
    stage: SearchStage, number: int, *, canvas: Array, shape: Array, truth: Array, seed: Array, face: Array
) -> Columns:
    look = stage.encoder.look(canvas, shape)
    candidates = stage.regress_candidates(look, stage.draw_candidates(look, sample_key(seed, number), face))
    return training_pairs(stage.encoder, look, candidates, truth)


def _best_beta(stage: SearchStage, choices: Array, validation: Samples) -> Array:
    return choices[validation.first_copies(3).sum(_errors_by_beta, stage, choices).argmin()]


def _errors_by_beta(
    stage: SearchStage,
    choices: Array,
    *,
    canvas: Array,
    shape: Array,
    truth: Array,
    seed: Array,
    weight: Array,
) -> Array:
    def errors(sample: tuple[Array, ...]) -> Array:
        canvas, shape, truth, seed = sample
        regressed = stage(canvas, shape, sample_key(seed, 0), -1)["regressed"]
        centres = jax.vmap(lambda beta: sub_region_centre(regressed, beta, stage.iterations)[0])(choices)
        return mean_distance((centres - truth[None]).reshape(len(choices), -1))

    return weight @ map_rows(errors, (canvas, shape, truth, seed))
