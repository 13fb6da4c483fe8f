"""SDM: each stage is one regression."""

from typing import ClassVar

import jax
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import CrossFitted, Sample, Split, add_up, cross_fit, sample_key
from facealign_jax.cascade.sdm import DescentStage, Sdm, pair_moments, pairs_at_estimate
from facealign_jax.core.batching import per_sample
from facealign_jax.core.config_keys import COUNT, Choice, Keys
from facealign_jax.core.geometry.canvas import place_in_box
from facealign_jax.core.geometry.similarity import Shape, Shapes
from facealign_jax.training.stagewise import REGRESSION_KEYS, Stagewise, Task

# Random starts are drawn from so many training shapes, which the model keeps.
_START_POOL = 256


class SdmStages(Stagewise):
    KEYS: ClassVar[Keys] = {**REGRESSION_KEYS, "start": Choice(("mean", "random", "voting")), "votes": COUNT}

    @classmethod
    def start(cls, task: Task, samples: Sample) -> Sample:
        if task.config.start == "mean":
            return samples
        return samples.at(_random_start(task.shapes[:_START_POOL], samples.seed))

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[DescentStage]:
        encoder = task.fit_encoder(settings, data.train)
        sums = [pair_moments(pairs_at_estimate(encoder, settings.robustness, fold)) for fold in data.folds]
        regressors = cross_fit(lambda parts: task.fit_regressor(settings, encoder, add_up(parts)), sums)
        return regressors.map(lambda regressor: DescentStage(encoder, regressor))

    @classmethod
    def assemble(cls, task: Task, stages: tuple[DescentStage, ...], data: Split[Sample]) -> Sdm:
        starts = task.mean_shape[None] if task.config.start == "mean" else task.shapes[:_START_POOL]
        votes = min(task.config.votes, len(starts)) if task.config.start == "voting" else 1
        return Sdm(stages, starts, votes)


@per_sample
def _random_start(starts: Shapes, seed: Array) -> Shape:
    return place_in_box(jax.random.choice(sample_key(seed, 0), starts))
