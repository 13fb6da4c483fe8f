"""The supervised descent method (Xiong and De la Torre, 2013), which is the baseline of both papers."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample
from facealign_jax.config_keys import COUNT, Choice, Keys
from facealign_jax.geometry.canvas import Canvas, place_in_box
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Alignment, Cascade, Results, Task, run_stages
from facealign_jax.methods.cross_fitting import CrossFitted, add_up, cross_fit
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.regression import (
    REGRESSION_KEYS,
    Regressor,
    fit_regressor,
    pair_moments,
    pairs_at_estimate,
    regress,
)
from facealign_jax.methods.samples import Sample, Split, sample_key
from facealign_jax.pytrees import record, static

_START_POOL = 256


@record
class DescentStage:
    encoder: Encoder
    regressor: Regressor

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        crop = self.encoder.crop(canvas, shape)
        return {"shape": crop.pose(regress(self.regressor, self.encoder, crop, crop.shape))}


@record
class Sdm(Cascade):
    """`votes` descents start from shapes drawn from `starts`, and their median wins."""

    KEYS: ClassVar[Keys] = {**REGRESSION_KEYS, "start": Choice(("mean", "random", "voting")), "votes": COUNT}

    stages: tuple[DescentStage, ...]
    starts: Shapes
    votes: int = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        if first_stage or len(self.starts) == 1:
            return run_stages(self.stages[first_stage:], canvas, shape, key)
        starts = place_in_box(jax.random.choice(key, self.starts, (self.votes,), replace=False))
        descents = jax.vmap(lambda start: run_stages(self.stages, canvas, start, key))(starts)
        return jax.tree.map(lambda shapes: jnp.median(shapes, axis=0), descents)

    @classmethod
    def start(cls, task: Task, samples: Sample) -> Sample:
        return (
            samples if task.config.start == "mean" else samples.at(_random_start(_starts(task), samples.seed))
        )

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[DescentStage]:
        encoder = task.fit_encoder(settings, data.train)
        sums = [pair_moments(pairs_at_estimate(encoder, settings.robustness, fold)) for fold in data.folds]
        regressors = cross_fit(lambda parts: fit_regressor(task, settings, encoder, add_up(parts)), sums)
        return regressors.map(lambda regressor: DescentStage(encoder, regressor))

    @classmethod
    def assemble(cls, task: Task, stages: tuple[DescentStage, ...], data: Split[Sample]) -> Self:
        starts = _starts(task)
        return cls(
            stages, starts, min(task.config.votes, len(starts)) if task.config.start == "voting" else 1
        )


def _starts(task: Task) -> Shapes:
    return task.mean_shape[None] if task.config.start == "mean" else task.shapes[:_START_POOL]


@per_sample
def _random_start(starts: Shapes, seed: Array) -> Shape:
    return place_in_box(jax.random.choice(sample_key(seed, 0), starts))
