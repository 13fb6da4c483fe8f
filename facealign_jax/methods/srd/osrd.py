"""OSRD as a cascade: each stage takes the seven steps, and the occlusion codes tell which points are covered."""

import dataclasses
import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample
from facealign_jax.config_keys import COUNT, Keys, Number
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.occluders import paste_occluder
from facealign_jax.geometry.similarity import Shape
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Alignment, Cascade, Results, Task, run_stages
from facealign_jax.methods.classifier import Examples, fit_classifier
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.regression import pairs_at_estimate
from facealign_jax.methods.samples import Sample, Split, first_copies, sample_key
from facealign_jax.methods.srd.fitting import DICTIONARY_KEYS, Sets, fit_dictionaries
from facealign_jax.methods.srd.patterns import Patterns, occlusion_patterns
from facealign_jax.methods.srd.stage import RelationalStage
from facealign_jax.pytrees import record, static

# Purposes of a sample's keys, beyond the stages' numbers.
_PATTERN, _OCCLUDER = 101, 102
# The share of the clear samples that get an occluder when the occlusion head is fitted.
_PASTED_SHARE = 0.6


@record
class Osrd(Cascade):
    """`occlusion_head` reads the occlusion codes of the last `stages_read` stages, which `refine` runs too."""

    KEYS: ClassVar[Keys] = {**DICTIONARY_KEYS, "occlusion_atoms": COUNT, "occluded_share": Number()}

    stages: tuple[RelationalStage, ...]
    occlusion_head: Linear
    stages_read: int = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        result = run_stages(self.stages[first_stage:], canvas, shape, key)
        logits = self.occlusion_head(_evidence(result.stages[-self.stages_read :]))
        return result._replace(occlusion=jax.nn.sigmoid(logits))

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[RelationalStage]:
        patterns, encoder = _patterns(task), task.fit_encoder(settings, data.train)
        pairs = functools.partial(pairs_at_estimate, encoder, settings.robustness)

        def three_sets(samples: Sample) -> Sets:
            clear, occluders = pairs(samples), pairs(dataclasses.replace(samples, canvas=samples.background))
            spliced = _splice_rows(patterns, (samples.seed, clear.appearance, occluders.appearance))
            return Sets(clear, first_copies(occluders, 2), dataclasses.replace(clear, appearance=spliced))

        return fit_dictionaries(task.config, settings, encoder, data.map(three_sets), patterns.elemental)

    @classmethod
    def advance(cls, task: Task, stage: RelationalStage, number: Array, samples: Sample) -> Array:
        return _move_occluded(_patterns(task), stage, samples)

    @classmethod
    def assemble(cls, task: Task, stages: tuple[RelationalStage, ...], data: Split[Sample]) -> Self:
        stages_read = max(1, len(stages) - task.config.refine_from + 1)
        examples = data.first_copies(6).map(functools.partial(_occlusion_examples, stages, stages_read))
        return cls(stages, fit_classifier(examples, strength=0.01), stages_read)


def _patterns(task: Task) -> Patterns:
    return occlusion_patterns(task.scheme, np.asarray(task.mean_shape), task.config.occluded_share)


def _splice(patterns: Patterns, row: tuple[Array, Array, Array]) -> Array:
    """Puts an occluder's blocks under a partial pattern, which a sample keeps from stage to stage."""
    seed, clear, occluder = row
    covered = patterns.partial(sample_key(seed, _PATTERN))
    return jnp.where(jnp.repeat(covered, len(clear) // len(covered)), occluder, clear)


_splice_rows = per_sample(_splice)


@per_sample
def _move_occluded(patterns: Patterns, stage: RelationalStage, sample: Sample) -> Shape:
    """Line 14: moves a training shape by the codes of its partly occluded appearance."""
    crop, behind = (stage.encoder.crop(canvas, sample.shape) for canvas in (sample.canvas, sample.background))
    row = (sample.seed, stage.encoder(crop, crop.shape), stage.encoder(behind, behind.shape))
    return stage.update(crop, _splice(patterns, row))["shape"]


@per_sample
def _occlusion_examples(stages: tuple[RelationalStage, ...], stages_read: int, sample: Sample) -> Examples:
    key, chance = sample_key(sample.seed, _OCCLUDER), jnp.where(sample.covered.any(), 0, _PASTED_SHARE)
    canvas, covered = paste_occluder(key, sample.canvas, sample.background, sample.truth, chance)
    evidence = _evidence(run_stages(stages, canvas, sample.shape, key).stages[-stages_read:])
    return Examples(evidence, (sample.covered | covered).astype(jnp.float32), sample.weight)


def _evidence(stages: tuple[Results, ...]) -> Float[Array, " values"]:
    codes = jnp.concatenate([stage["occlusion_codes"].ravel() for stage in stages])
    return jnp.concatenate([jnp.maximum(codes, 0), jnp.minimum(codes, 0)])
