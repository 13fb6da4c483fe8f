"""Fitting a head's local regressors, on descriptors at random offsets from the labels."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import Sample, add_up, cross_fit, sample_key
from facealign_jax.cascade.sdm import distances
from facealign_jax.cascade.stages import Alignment
from facealign_jax.core.batching import map_rows, per_sample, summed
from facealign_jax.core.features import FeatureExtractor
from facealign_jax.core.geometry.canvas import BOX_PX, CANVAS_PX
from facealign_jax.solvers.statistics import Moments, moments, ridge, weighted_sum
from facealign_jax.transfer.geometry import FittedGeometry
from facealign_jax.transfer.head import LocalRegressors, TransferHead

# A sample, what the trained model found on it, and its side: 1, or −1 if it is mirrored.
AlignedSample = tuple[Sample, Alignment, Array]

# The offsets at which each point of a sample is described.
_DRAWS = 3
# In face units: the least deviation of the offsets, and the room around the mean shape in a crop.
_LEAST_SPREAD, _MARGIN = 0.008, 0.12
# The share of a sample's own residual in its offsets.
_OWN_RESIDUAL = 0.4
# In deviations: a label this far from its guess is taken for a slip.
_SLIP = 5.0
# The factors on the regressors' moves that the folds choose from.
_GAINS = np.linspace(0, 2, 21, dtype=np.float32)


def fit_appearance(
    geometry: FittedGeometry, stages: list[ConfigDict], folds: list[AlignedSample], faces: int
) -> TransferHead:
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
    head: TransferHead, extractor: FeatureExtractor, spread: Array, amount: float, rows: AlignedSample
) -> Moments:
    """Sums, for each point, the moments of its descriptors and of their offsets from its label."""

    def pairs(row: AlignedSample) -> tuple[Array, Array, Array]:
        sample, found, side = row
        pose, guess, _ = head.guess(found)
        truth = pose.inverse()(sample.truth) - side * head.handedness
        key = sample_key(sample.seed, extractor.face_px)
        noise = jax.random.normal(key, (_DRAWS, *guess.shape), jnp.float32)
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
def _errors_by_gain(head: TransferHead, row: AlignedSample) -> Float[Array, " gains"]:
    sample, found, side = row
    pose, guess, move = head.guess_and_move(sample.canvas, found)
    lacking = pose.inverse()(sample.truth) - side * head.handedness - guess
    return (distances(lacking[None] - _GAINS[:, None, None] * move[None]) * sample.labelled[None]).mean(1)
