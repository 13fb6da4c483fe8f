"""Fitting what descent can't on faces that it knows by heart: the blend of styles, and the heads' scales."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.cascade.confidence import Examples, calibrate
from facealign_jax.cascade.samples import Sample, first_copies, sample_key
from facealign_jax.cascade.sdm import distances
from facealign_jax.core.batching import per_sample, summed
from facealign_jax.core.geometry.similarity import Shapes
from facealign_jax.core.layers import Linear
from facealign_jax.learned.aligner import Learned
from facealign_jax.learned.loss import FAILURE, face_offsets
from facealign_jax.learned.network import Styles

# A logit that gives one style all of the blend, and a penalty that keeps the gate smooth.
_SOLE, _GATE_RIDGE = 30.0, 1e-4
_MOST_DATA_SETS = 256


def with_fitted_blend(learned: Learned, validation: Sample, first_style: float | None) -> Learned:
    """Fits the gate that blends the styles, if there are any."""
    if (styles := learned.stages[-1].styles) is None:
        return learned
    gate = _fit_gate(learned, styles, first_copies(validation, 2), first_style)
    return _with_last(learned, styles=dataclasses.replace(styles, gate=gate))


def calibrated(learned: Learned, scored: Mapping[str, Examples]) -> Learned:
    """Rescales the heads' logits, which training leaves too sure of themselves, by their `head_scores`."""
    last = learned.stages[-1]
    occlusion = calibrate(last.occlusion_head, scored["occlusion"])
    confidence = calibrate(last.confidence_head, scored["confidence"])
    return _with_last(learned, occlusion_head=occlusion, confidence_head=confidence)


def _with_last(learned: Learned, **fields: Linear | Styles) -> Learned:
    *earlier, last = learned.stages
    return dataclasses.replace(learned, stages=(*earlier, dataclasses.replace(last, **fields)))  # type: ignore[arg-type]


def _fit_gate(learned: Learned, styles: Styles, samples: Sample, first_style: float | None) -> Linear:
    """Minimises the data sets' mean errors. The first counts for the share `first_style`, and the rest alike."""
    import scipy.optimize  # slow to import, and `predict` has no use for it

    count = len(styles.moves)
    gates = [Linear(styles.gate.weights, row) for row in _SOLE * jnp.eye(count, dtype=jnp.float32)]
    alone = [_with_last(learned, styles=dataclasses.replace(styles, gate=gate)) for gate in gates]
    rows = _in_each_style(alone, samples)
    counts = np.asarray(_count_by_set(samples.data_set, samples.weight))
    shares = (counts > 0).astype(float)
    if first_style is not None and shares[1:].any():
        shares = np.r_[first_style, (1 - first_style) * shares[1:] / shares[1:].sum()]
    weights = np.asarray(shares / shares.sum() / np.maximum(counts, 1), np.float32)

    def error_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        gate = values.astype(np.float32)
        error, gradient = _gate_error(styles, gate, weights, rows, samples.data_set, samples.weight)
        return float(error) + _GATE_RIDGE * values @ values, np.asarray(gradient) + 2 * _GATE_RIDGE * values

    even, options = np.zeros(2 * count), {"maxfun": 40}
    best = scipy.optimize.minimize(error_and_gradient, even, jac=True, method="L-BFGS-B", options=options)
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
def _count_by_set(data_set: Array, weight: Array) -> Array:
    return jnp.bincount(data_set, weight, length=_MOST_DATA_SETS)


@summed
def _gate_error(
    styles: Styles,
    values: Array,
    by_set: Array,
    rows: tuple[Array, Array, Array],
    data_set: Array,
    weight: Array,
) -> tuple[Array, Float[Array, " values"]]:
    offsets, from_mean, by_point = rows

    def error(values: Array) -> Array:
        shares = jax.vmap(dataclasses.replace(styles, gate=_as_gate(values)).shares)(from_mean)
        errors = (by_point * distances((shares[..., None, None] * offsets).sum(1))).sum(1)
        return jnp.sum(weight * by_set[data_set] * errors)

    return jax.value_and_grad(error)(values)


@per_sample
def head_scores(learned: Learned, trusted_error: float, sample: Sample) -> dict[str, Examples]:
    """Gives the logits of the occlusion and of the confidence, on a face and its background, with their labels."""
    key, canvases = sample_key(sample.seed, 0), jnp.stack([sample.canvas, sample.background])
    results = jax.lax.map(lambda canvas: learned(canvas, sample.shape, key).stages[-1], canvases)
    offsets = face_offsets(learned.stages[-1].mean_shape, results["shape"], sample.truth)[0]
    aligned = jnp.array([distances(offsets).mean(where=sample.labelled) < trusted_error, False], jnp.float32)
    hidden, covered = results["occlusion_logits"][0, :, None], sample.covered[:, None].astype(jnp.float32)
    return {
        "occlusion": Examples(hidden, covered, sample.weight * sample.judged),
        "confidence": Examples(results["confidence_logit"], aligned, sample.weight),
    }
