"""Fitting what descent can't on faces that it knows by heart: the blend of styles, and the heads' scales."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample, summed
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.layers import Linear
from facealign_jax.methods.classifier import Examples, calibrate
from facealign_jax.methods.learned.loss import FAILURE, face_offsets
from facealign_jax.methods.learned.passes import Learned
from facealign_jax.methods.learned.styles import Styles
from facealign_jax.methods.regression import distances
from facealign_jax.methods.samples import Sample, first_copies, sample_key

# A logit that gives one style all of the blend, and a penalty that keeps the gate smooth.
_SOLE, _GATE_RIDGE = 30.0, 1e-4
_MOST_SOURCES = 256

# The logits of the occlusion and of the confidence, with their labels.
HeadScores = tuple[Examples, Examples]


def calibrated(
    learned: Learned, validation: Sample, config: ConfigDict, held_out: HeadScores | None = None
) -> tuple[Learned, HeadScores]:
    """Fits the gate of the styles, and rescales the logits, which training leaves too sure of themselves.

    It gives the scores that it went by too: the validation faces', or those of other folds on `held_out` ones.
    """
    if (styles := learned.stages[-1].styles) is not None:
        gate = _fit_gate(learned, styles, first_copies(validation, 2), config.get("first_style"))
        learned = _with_last(learned, styles=dataclasses.replace(styles, gate=gate))
    last = learned.stages[-1]
    occlusion, confidence = held_out or _head_examples(
        learned, config.get("trusted_error", FAILURE), validation
    )
    learned = _with_last(
        learned,
        occlusion_head=calibrate(last.occlusion_head, occlusion),
        confidence_head=calibrate(last.confidence_head, confidence),
    )
    return learned, (occlusion, confidence)


def _with_last(learned: Learned, **fields: Any) -> Learned:
    *earlier, last = learned.stages
    return dataclasses.replace(learned, stages=(*earlier, dataclasses.replace(last, **fields)))


def _fit_gate(learned: Learned, styles: Styles, samples: Sample, first_style: float | None) -> Linear:
    """Minimises the data sets' mean errors. The first counts for the share `first_style`, and the rest alike."""
    import scipy.optimize  # slow to import, and `predict` has no use for it

    sources = len(styles.moves)
    gates = [Linear(styles.gate.weights, row) for row in _SOLE * jnp.eye(sources, dtype=jnp.float32)]
    alone = [_with_last(learned, styles=dataclasses.replace(styles, gate=gate)) for gate in gates]
    rows = _in_each_style(alone, samples)
    counts = np.asarray(_count_by_source(samples.source, samples.weight))
    shares = (counts > 0).astype(float)
    if first_style is not None and shares[1:].any():
        shares = np.r_[first_style, (1 - first_style) * shares[1:] / shares[1:].sum()]
    weights = np.asarray(shares / shares.sum() / np.maximum(counts, 1), np.float32)

    def error_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        error, gradient = _gate_error(
            styles, values.astype(np.float32), weights, rows, samples.source, samples.weight
        )
        return float(error) + _GATE_RIDGE * values @ values, np.asarray(gradient) + 2 * _GATE_RIDGE * values

    best = scipy.optimize.minimize(
        error_and_gradient, np.zeros(2 * sources), jac=True, method="L-BFGS-B", options={"maxfun": 40}
    )
    return _as_gate(jnp.asarray(best.x, jnp.float32))


def _as_gate(values: Array) -> Linear:
    slopes, bias = values.reshape(2, -1)
    return Linear(slopes[None], bias)


@per_sample
def _in_each_style(alone: list[Learned], sample: Sample) -> tuple[Shapes, Array, Array]:
    """Gives each style's offsets from the truth, the shape's from the mean shape, and each point's weight."""
    stage, key = alone[0].stages[-1], sample_key(sample.seed, 0)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *alone)
    shapes = jax.lax.map(lambda learned: learned(sample.canvas, sample.shape, key).shape, stacked)
    from_mean = stage.pose(shapes.mean(0)).inverse()(shapes.mean(0)) - stage.mean_shape
    offsets = face_offsets(stage.mean_shape, shapes, sample.truth) / FAILURE
    return offsets, from_mean, sample.labelled / sample.labelled.sum(dtype=jnp.float32)


@summed
def _count_by_source(source: Array, weight: Array) -> Array:
    return jnp.bincount(source, weight, length=_MOST_SOURCES)


@summed
def _gate_error(
    styles: Styles,
    values: Array,
    by_source: Array,
    rows: tuple[Array, Array, Array],
    source: Array,
    weight: Array,
) -> tuple[Array, Float[Array, " values"]]:
    offsets, from_mean, by_point = rows

    def error(values: Array) -> Array:
        shares = jax.vmap(dataclasses.replace(styles, gate=_as_gate(values)).shares)(from_mean)
        errors = (by_point * distances((shares[..., None, None] * offsets).sum(1))).sum(1)
        return jnp.sum(weight * by_source[source] * errors)

    return jax.value_and_grad(error)(values)


@per_sample
def _head_examples(learned: Learned, trusted_error: float, sample: Sample) -> HeadScores:
    key, canvases = sample_key(sample.seed, 0), jnp.stack([sample.canvas, sample.background])
    results = jax.lax.map(lambda canvas: learned(canvas, sample.shape, key).stages[-1], canvases)
    offsets = face_offsets(learned.stages[-1].mean_shape, results["shape"], sample.truth)[0]
    aligned, covered = distances(offsets).mean(where=sample.labelled) < trusted_error, sample.covered[:, None]
    return (
        Examples(
            results["occlusion_logits"][0, :, None],
            covered.astype(jnp.float32),
            sample.weight * sample.judged,
        ),
        Examples(results["confidence_logit"], jnp.array([aligned, False], jnp.float32), sample.weight),
    )
