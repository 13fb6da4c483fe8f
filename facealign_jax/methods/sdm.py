"""The supervised descent method (Xiong and De la Torre, 2013), which is the baseline of both papers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.geometry.canvas import Canvas, place_in_box
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Alignment, fit_stages, run_stages
from facealign_jax.methods.cross_fitting import CrossFitted, cross_fit
from facealign_jax.methods.encoder import Encoder, fit_encoder
from facealign_jax.methods.regression import Regressor, fit_regressor, pairs_at_estimate, regress
from facealign_jax.methods.samples import Columns, Job, Split, sample_key
from facealign_jax.pytrees import record, static

_START_POOL = 256


@record
class DescentStage:
    encoder: Encoder
    regressor: Regressor

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        look = self.encoder.look(canvas, shape)
        return {"shape": look.pose(regress(self.regressor, self.encoder, look, look.shape))}


@record
class Sdm:
    """`votes` descents start from shapes drawn from `starts`, and their median wins."""

    stages: tuple[DescentStage, ...]
    starts: Shapes
    votes: int = static()


def predict(sdm: Sdm, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    if first_stage or len(sdm.starts) == 1:
        return run_stages(sdm.stages[first_stage:], canvas, shape, key)
    starts = place_in_box(jax.random.choice(key, sdm.starts, (sdm.votes,), replace=False))
    descents = jax.vmap(lambda start: run_stages(sdm.stages, canvas, start, key))(starts)
    return jax.tree.map(lambda shapes: jnp.median(shapes, axis=0), descents)


def fit(job: Job) -> Sdm:
    config = job.config

    def fit_stage(settings: ConfigDict, data: Split) -> CrossFitted[DescentStage]:
        encoder = fit_encoder(job, settings, data.train)
        pairs = data.train.map(pairs_at_estimate, encoder)
        return cross_fit(
            lambda _, sums: DescentStage(encoder, fit_regressor(job, settings, encoder, sums)),
            pairs,
            settings.robustness,
        )

    if config.start == "mean":
        return Sdm(fit_stages(job, fit_stage, job.data), job.mean_shape[None], votes=1)
    starts = job.shapes[:_START_POOL]
    votes = min(config.votes, len(starts)) if config.start == "voting" else 1
    return Sdm(fit_stages(job, fit_stage, job.data.map(_random_start, starts)), starts, votes)


def _random_start(starts: Shapes, *, seed: Array) -> Columns:
    return {"shape": place_in_box(jax.random.choice(sample_key(seed, 0), starts))}
