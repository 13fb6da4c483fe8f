"""CFSS: from a config to the calls of Algorithm 1."""

import dataclasses
import functools
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import CrossFitted, Sample, Split, first_copies
from facealign_jax.cfss.fitting import choose_beta, fit_stage, search_without_own_shape, shape_space
from facealign_jax.cfss.posterior import Neighbourhood, Posterior, fit_posterior
from facealign_jax.cfss.stage import SearchStage, ShapeSpace
from facealign_jax.core.config_keys import AMOUNT, COUNT, WHOLE, Choice, Keys, Number, within
from facealign_jax.core.geometry.schemes import part_masks
from facealign_jax.training.stagewise import REGRESSION_KEYS, Stagewise, Task


class CfssStages(Stagewise):
    KEYS: ClassVar[Keys] = {
        **REGRESSION_KEYS,
        **within("stages", dict.fromkeys(("regressors", "candidates", "training_candidates"), COUNT)),
        **dict.fromkeys(("stages.spread", "stages.pose_jitter", "beta"), AMOUNT),
        **dict.fromkeys(("shape_space", "prior_axes", "replicator_iterations"), WHOLE),
        "stages.zoom": Number(0.5, 2),
        "sampling": Choice(("posterior", "neighbourhood")),
        "neighbourhood": COUNT,
        "weighting": Choice(("dominant_set", "mean")),
    }

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[SearchStage]:
        config, encoder = task.config, task.fit_encoder(settings, data.train)
        space = shape_space(task.mean_shape, task.shapes, task.mirror, config.shape_space)
        # A training face may draw neither its own shape nor that one's mirror image.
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
        options = {name: settings[name] for name in ("regressors", "robustness", "number")}
        solve = functools.partial(task.fit_regressor, settings, encoder)
        fitted = fit_stage(stage, *data.folds, solve=solve, **options)
        stage, beta = dataclasses.replace(fitted.full, candidates=candidates), jnp.float32(0)
        if candidates > 2:  # β has no say among fewer
            beta = choose_beta(stage, jnp.float32(config.beta), first_copies(data.validation, 3))
        return fitted._replace(full=stage).map(lambda stage: dataclasses.replace(stage, beta=beta))

    @classmethod
    def advance(cls, task: Task, stage: SearchStage, number: Array, samples: Sample) -> Array:
        return search_without_own_shape(stage, number, samples)


def _finer_encoders(task: Task, settings: ConfigDict, samples: Sample) -> tuple[Encoder, ...]:
    """Fits an encoder for each regressor after the first, on a face that is `zoom` times the last one's size."""
    later = range(1, settings.regressors) if settings.zoom != 1 else ()
    sizes = (round(settings.face_px * settings.zoom**index) for index in later)
    return tuple(task.fit_encoder(ConfigDict({**settings, "face_px": size}), samples) for size in sizes)


def _fit_region(
    task: Task, space: ShapeSpace, encoder: Encoder, data: Split[Sample]
) -> Posterior | Neighbourhood:
    if task.config.sampling == "neighbourhood":
        return Neighbourhood(space.shapes.reshape(len(space.shapes), -1), task.config.neighbourhood)
    few, masks = data.first_copies(4), part_masks(task.scheme, np.asarray(task.mean_shape))
    return fit_posterior(space.shapes, encoder, masks, few.train, few.validation, axes=task.config.prior_axes)
