"""OSRD's part: section 3's occlusion patterns, and telling from the codes which points are covered."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from facealign_jax.cascade.confidence import Examples, calibrate, fit_and_score
from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import Sample, Split, first_copies, sample_key
from facealign_jax.cascade.sdm import pairs_at_estimate
from facealign_jax.cascade.stages import Aligner, Alignment, run_stages
from facealign_jax.core.batching import per_sample
from facealign_jax.core.geometry.canvas import Canvas, paste_occluder
from facealign_jax.core.geometry.schemes import Scheme, part_masks
from facealign_jax.core.geometry.similarity import Shape
from facealign_jax.core.layers import Linear
from facealign_jax.core.pytrees import record, static
from facealign_jax.srd.fitting import Sets
from facealign_jax.srd.stage import RelationalStage

# The purposes of a sample's keys, beyond the stages' numbers.
_PATTERN, _OCCLUDER = 101, 102
# In face units: by how much a pattern may seem further from an object's centre, which makes its outline ragged.
_RAGGED = 0.15
# The share of the samples that get a pasted occluder, and the classifier's ridge.
_PASTED_SHARE, _RIDGE = 0.3, 0.1
# Codes mislead on a face that is badly aligned, so the ridge should lean on the appearance.
_APPEARANCE_GAIN = 4


Stages = tuple[RelationalStage, ...]


@record
class Patterns:
    """The elemental patterns, and how far apart they lie in face units.

    Attributes:
        share: The share of the faces that get a partial pattern.
        most: A partial pattern joins up to so many elemental ones.
    """

    elemental: Bool[Array, "patterns landmarks"]
    distances: Float[Array, "patterns patterns"]
    share: float = static()
    most: int = static()

    def partial(self, key: PRNGKeyArray) -> Bool[Array, " landmarks"]:
        """Draws the union of a few elemental patterns, close together as under one object."""
        use, centre, size, ragged = jax.random.split(key, 4)
        total = len(self.elemental)
        count = jax.random.randint(size, (), 1, self.most + 1) * jax.random.bernoulli(use, self.share)
        distances = jax.random.choice(centre, self.distances) + _RAGGED * jax.random.uniform(ragged, (total,))
        chosen = jnp.argsort(jnp.argsort(distances)) < count
        return jnp.any(self.elemental & chosen[:, None], axis=0)


def occlusion_patterns(scheme: Scheme, mean_shape: np.ndarray, share: float, most: int) -> Patterns:
    """Takes the scheme's parts as the elemental patterns: 16 for 68 points, and `part_masks`'s rule otherwise.

    If `most` is 0, a partial pattern has up to a third of them.
    """
    masks = part_masks(scheme, mean_shape)
    centres = np.stack([mean_shape[mask].mean(0) for mask in masks])
    distances = jnp.linalg.norm(centres[:, None] - centres[None], axis=-1)
    return Patterns(jnp.asarray(masks), distances, share, most or max(len(masks) // 3, 1))


@record
class Osrd(Aligner):
    """The stages, and the classifier that tells which points are covered.

    Attributes:
        occlusion_head: Gives the logits of the points' being covered.
        stages_read: The head reads the occlusion codes of so many last stages, which `refine` runs too.
        occlusion_encoder: Gives the head the appearance at the final shape as well.
    """

    stages: tuple[RelationalStage, ...]
    occlusion_head: Linear
    stages_read: int = static()
    occlusion_encoder: Encoder | None = None

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        result = run_stages(self.stages[first_stage:], canvas, shape, key)
        evidence = occlusion_evidence(result, self.stages_read, self.occlusion_encoder, canvas)
        return result._replace(occlusion=jax.nn.sigmoid(self.occlusion_head(evidence)))


def three_sets(patterns: Patterns, encoder: Encoder, robustness: float, samples: Sample) -> Sets:
    """Line 3 of Algorithm 2: X is the faces, Y their backgrounds, and Z both under partial patterns."""
    clear = pairs_at_estimate(encoder, robustness, samples)
    behind = dataclasses.replace(samples, canvas=samples.background)
    occluders = pairs_at_estimate(encoder, robustness, behind)
    spliced = _splice_rows(patterns, (samples.seed, clear.appearance, occluders.appearance))
    return Sets(clear, first_copies(occluders, 2), dataclasses.replace(clear, appearance=spliced))


def _splice(patterns: Patterns, row: tuple[Array, Array, Array]) -> Array:
    """Puts an occluder's blocks under a partial pattern, which a sample keeps from stage to stage."""
    seed, clear, occluder = row
    covered = patterns.partial(sample_key(seed, _PATTERN))
    return jnp.where(jnp.repeat(covered, len(clear) // len(covered)), occluder, clear)


_splice_rows = per_sample(_splice)


@per_sample
def move_occluded(patterns: Patterns, stage: RelationalStage, sample: Sample) -> Shape:
    """Line 14: moves a training shape by the codes of its partly occluded appearance."""
    crop, behind = (stage.encoder.crop(canvas, sample.shape) for canvas in (sample.canvas, sample.background))
    row = (sample.seed, stage.encoder(crop, crop.shape), stage.encoder(behind, behind.shape))
    return stage.update(crop, _splice(patterns, row))["shape"]


def occlusion_evidence(
    result: Alignment, stages_read: int, encoder: Encoder | None, canvas: Canvas
) -> Float[Array, " values"]:
    """Lists the last stages' occlusion codes by their signs and, with an encoder, the final appearance."""
    codes = jnp.concatenate([stage["occlusion_codes"].ravel() for stage in result.stages[-stages_read:]])
    evidence = [jnp.maximum(codes, 0), jnp.minimum(codes, 0)]
    if encoder is not None:
        crop = encoder.crop(canvas, result.shape)
        evidence.append(_APPEARANCE_GAIN * encoder(crop, crop.shape))
    return jnp.concatenate(evidence)


def fit_occlusion_head(
    stages: Stages, stages_read: int, encoder: Encoder | None, data: Split[Sample]
) -> Linear:
    """Fits the logits of the points' being covered, by the occluders that the data marks and by pasted ones."""
    examples = data.first_copies(3).map(functools.partial(_examples, stages, stages_read, encoder))
    return calibrate(*fit_and_score(examples, _RIDGE))


@per_sample
def _examples(stages: Stages, stages_read: int, encoder: Encoder | None, sample: Sample) -> Examples:
    key = sample_key(sample.seed, _OCCLUDER)
    canvas, pasted = paste_occluder(key, sample.canvas, sample.background, sample.truth, _PASTED_SHARE)
    evidence = occlusion_evidence(run_stages(stages, canvas, sample.shape, key), stages_read, encoder, canvas)
    # A linear head that learned the far side of the head too would flag the visible points next to it.
    covered = (sample.covered & sample.labelled) | pasted
    # Beside a data set that marks its occluders, one that doesn't would teach that hair covers nothing.
    weight = sample.weight * sample.judged.mean(dtype=jnp.float32)
    return Examples(evidence.astype(jnp.float16), covered.astype(jnp.float32), weight)
