"""Telling which points are covered, from OSRD's occlusion codes and from the descriptors at its final shape."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.batching.columns import per_sample
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.occluders import paste_occluder
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Alignment, run_stages
from facealign_jax.methods.classifier import Examples, fit_classifier
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.samples import Sample, Split, sample_key
from facealign_jax.methods.srd.stage import RelationalStage

Stages = tuple[RelationalStage, ...]

# The purpose of a sample's key, beyond the stages' numbers.
_OCCLUDER = 102
# The share of the samples that get a pasted occluder, and the classifier's ridge.
_PASTED_SHARE, _RIDGE = 0.3, 0.1
# Codes mislead on a face that is badly aligned, so the ridge should lean on the appearance.
_APPEARANCE_GAIN = 4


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
    return fit_classifier(
        data.first_copies(3).map(functools.partial(_examples, stages, stages_read, encoder)), _RIDGE
    )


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
