"""Fitting a head's local regressors, on descriptors at random offsets from the labels."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample, summed
from facealign_jax.batching.devices import map_rows
from facealign_jax.features.extractor import FeatureExtractor
from facealign_jax.geometry.canvas import BOX_PX, CANVAS_PX
from facealign_jax.methods.cascade import Alignment
from facealign_jax.methods.cross_fitting import add_up, cross_fit
from facealign_jax.methods.regression import distances
from facealign_jax.methods.samples import Sample, sample_key
from facealign_jax.methods.transfer.geometry import Geometry
from facealign_jax.methods.transfer.head import Head, LocalRegressors
from facealign_jax.solvers.linear_regression import ridge
from facealign_jax.solvers.statistics import Moments, moments, weighted_sum

# A sample, what the trained model found on it, and its side: 1, or −1 if it is mirrored.
Row = tuple[Sample, Alignment, Array]

_DRAWS = 3
# In face units: the least deviation of the offsets, and the room around the mean shape in a crop.
_LEAST_SPREAD, _MARGIN = 0.008, 0.12
# The share of a sample's own residual in its offsets.
_OWN_RESIDUAL = 0.4
# In deviations: a label this far from its guess is taken for a slip.
_SLIP = 5.0
_GAINS = np.linspace(0, 2, 21, dtype=np.float32)


def fit_appearance(geometry: Geometry, stages: list[ConfigDict], folds: list[Row], faces: int) -> Head:
    """Fits each stage's regressors, and scales their moves by what helps faces that they haven't seen."""
    head, spread = geometry.head, np.linalg.cholesky(geometry.covariances + _LEAST_SPREAD**2 * np.eye(2))
    reach = round(min(2 * (float(jnp.abs(head.forward.target).max()) + _MARGIN), 1.2 * CANVAS_PX / BOX_PX), 1)

    def fit_stage(settings: ConfigDict) -> tuple[LocalRegressors, ...]:
        extractor = FeatureExtractor(settings.feature, settings.face_px, settings.cell_px, reach)
        sums = [_pair_moments(head, extractor, np.float32(spread), settings.spread, fold) for fold in folds]
        strength = settings.ridge / faces**0.5
        fitted = cross_fit(lambda parts: LocalRegressors(extractor, *_solve(add_up(parts), strength)), sums)
        return fitted.full, *fitted.out_of_fold

    full, *others = (
        dataclasses.replace(head, stages=own) for own in zip(*map(fit_stage, stages), strict=True)
    )
    errors = sum(
        np.asarray(weighted_sum(_errors_by_gain(other, fold), fold[0].weight))
        for other, fold in zip(others, folds, strict=True)
    )
    return dataclasses.replace(full, smoothing=_GAINS[np.argmin(errors)] * head.smoothing)


@summed
def _pair_moments(
    head: Head, extractor: FeatureExtractor, spread: Array, amount: float, rows: Row
) -> Moments:
    """Sums, for each point, the moments of its descriptors and of their offsets from its label."""

    def pairs(row: Row) -> tuple[Array, Array, Array]:
        sample, found, side = row
        pose, guess, _ = head.guess(found)
        truth = pose.inverse()(sample.truth) - side * head.handedness
        noise = jax.random.normal(
            sample_key(sample.seed, extractor.face_px), (_DRAWS, *guess.shape), jnp.float32
        )
        offsets = amount * (spread[None] * noise[:, :, None]).sum(-1) + _OWN_RESIDUAL * (truth - guess)[None]
        descriptors = extractor.describe(extractor.dense_map(sample.canvas, pose), truth[None] - offsets)
        is_sound = distances(truth - guess) < _SLIP * jnp.sqrt((spread**2).sum((1, 2)))
        return descriptors, offsets, jnp.tile(sample.weight * (sample.labelled & is_sound), (_DRAWS, 1))

    return jax.vmap(moments, 2)(*map_rows(pairs, rows))


@jax.jit
def _solve(sums: Moments, strength: float) -> tuple[Array, Array]:
    # A point that no face has gets a regressor of zeros.
    layers = jax.lax.map(lambda own: ridge(own._replace(mass=own.mass + 1e-6), strength), sums)
    return layers.weights, layers.bias


@per_sample
def _errors_by_gain(head: Head, row: Row) -> Float[Array, " gains"]:
    sample, found, side = row
    pose, guess, move = head.guess_and_move(sample.canvas, found)
    lacking = pose.inverse()(sample.truth) - side * head.handedness - guess
    return (distances(lacking[None] - _GAINS[:, None, None] * move[None]) * sample.labelled[None]).mean(1)
