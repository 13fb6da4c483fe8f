"""OSRD as a cascade: each stage takes the seven steps, and the occlusion codes tell which points are covered."""

import dataclasses
import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample
from facealign_jax.config_keys import COUNT, WHOLE, Keys, Number, within
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Alignment, Cascade, Task, run_stages
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.encoder import ENCODER_KEYS, Encoder
from facealign_jax.methods.regression import pairs_at_estimate
from facealign_jax.methods.samples import Sample, Split, first_copies, sample_key
from facealign_jax.methods.srd.fitting import DICTIONARY_KEYS, Sets, fit_dictionaries
from facealign_jax.methods.srd.occlusion import fit_occlusion_head, occlusion_evidence
from facealign_jax.methods.srd.patterns import Patterns, occlusion_patterns
from facealign_jax.methods.srd.stage import RelationalStage
from facealign_jax.pytrees import record, static

# The purpose of a sample's key, beyond the stages' numbers.
_PATTERN = 101


@record
class Osrd(Cascade):
    """The stages, and the classifier that tells which points are covered.

    Attributes:
        occlusion_head: Gives the logits of the points' being covered.
        stages_read: The head reads the occlusion codes of so many last stages, which `refine` runs too.
        occlusion_encoder: Gives the head the appearance at the final shape as well.
    """

    KEYS: ClassVar[Keys] = {
        **DICTIONARY_KEYS,
        "occlusion_atoms": COUNT,
        "occluded_share": Number(),
        "most_patterns": WHOLE._replace(optional=True),
    }

    stages: tuple[RelationalStage, ...]
    occlusion_head: Linear
    stages_read: int = static()
    occlusion_encoder: Encoder | None = None

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        result = run_stages(self.stages[first_stage:], canvas, shape, key)
        evidence = occlusion_evidence(result, self.stages_read, self.occlusion_encoder, canvas)
        return result._replace(occlusion=jax.nn.sigmoid(self.occlusion_head(evidence)))

    @classmethod
    def config_keys(cls, config: ConfigDict) -> Keys:
        return {**cls.KEYS, **(within("occlusion", ENCODER_KEYS) if "occlusion" in config else {})}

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
        settings, at_truth = task.config.get("occlusion"), data.train.at(data.train.truth)
        encoder = None if settings is None else task.fit_encoder(settings, at_truth)
        return cls(stages, fit_occlusion_head(stages, stages_read, encoder, data), stages_read, encoder)


def _patterns(task: Task) -> Patterns:
    share, most = task.config.occluded_share, task.config.get("most_patterns", 0)
    return occlusion_patterns(task.scheme, np.asarray(task.mean_shape), share, most)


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
