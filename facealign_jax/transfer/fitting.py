"""Fitting a head: its geometry in NumPy, where NaN is a missing point, and then its local regressors."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from ml_collections import ConfigDict
from scipy.spatial import ConvexHull

from facealign_jax.cascade.samples import Sample, add_up, cross_fit, sample_key
from facealign_jax.cascade.sdm import distances
from facealign_jax.cascade.stages import Alignment
from facealign_jax.core.batching import map_rows, per_sample, summed
from facealign_jax.core.features import FeatureExtractor
from facealign_jax.core.geometry.canvas import BOX_PX, CANVAS_PX
from facealign_jax.core.geometry.matching import distances_between, from_the_front, nearness
from facealign_jax.solvers.statistics import Moments, moments, ridge, weighted_sum
from facealign_jax.transfer.head import LocalRegressors, PointMap, ShapeCorrection, TransferHead

# The prior over shapes is an affine view of the 3D face, plus a smooth field, plus noise at each point.
# These are the field's length in face units, and the variances of the view and the noise relative to its own.
_FIELD_LENGTH, _VIEW_VARIANCE, _POINT_VARIANCE = 0.3, 3.0, 0.01
# In face units: points this near are taken for the two sides of a closed mouth, and for the same landmark.
_TOUCHING, _SAME = 0.015, 0.03
# How far a correction reads the source, in face units, and how much the rest of the face counts beside that.
_NEAR, _ELSEWHERE = 0.25, 0.07
# In face units: residuals are alike over about this distance.
_ALIKE = 0.2
# In typical distances: from where a residual is taken for a slip, and a shape for unfamiliar.
_SLIP_DISTANCES, _UNFAMILIAR = 4.0, 3.0
# In face units: the least that a typical distance is taken to be.
_LEAST = 0.003
# Labels may lean to one side, as after a shifted origin, which a mirror turns round. Few faces measure a point's
# own lean poorly, so it keeps only this share of its difference from the whole shape's.
_OWN_HANDEDNESS = 0.6
# With a smaller share of frontal faces, the fit also gets the turned ones as seen from the front.
_FEWEST_FRONTAL = 0.15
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


class FittedGeometry(NamedTuple):
    """A head without regressors, and what its fit found.

    Attributes:
        face_3d: The new points on the 3D face, around their mean.
        residuals: What the head leaves of each shape.
        covariances: `[targets, 2, 2]`, of each point's residuals.
    """

    head: TransferHead
    face_3d: np.ndarray
    residuals: np.ndarray
    covariances: np.ndarray


def source_face(mean_shape: ArrayLike, face_3d: ArrayLike) -> np.ndarray:
    """Gives a model's mean shape the depths of its 3D face."""
    return np.c_[np.asarray(mean_shape, float), np.asarray(face_3d)[:, 2]]


def fit_geometry(
    face: np.ndarray,
    typical: np.ndarray,
    sources: np.ndarray,
    labels: np.ndarray,
    sides: np.ndarray,
    ridge: float,
) -> FittedGeometry:
    """Fits the map from the source's points to the labels.

    Args:
        face: From `source_face`.
        typical: About where the new points lie. It stands in for a point that no shape has.
        sources: `[shapes, sources, 2]`, as the trained model found them.
        labels: `[shapes, targets, 2]`, in the same face units.
        sides: 1 for a shape as it was labelled, and −1 for a mirrored one.
        ridge: The penalty of the `ShapeCorrection`.
    """
    # On a turned head, a label may lie over a landmark of the far side, so they are placed from the front.
    frontal_labels, frontal_sources = from_the_front(face[:, :2], labels, sources)
    count, frontal = len(sources), frontal_sources.mean(0)
    if np.mean((frontal_sources == sources).all((1, 2))) < _FEWEST_FRONTAL:
        # Or the correction would reach the front only by extrapolating.
        sources, labels = np.r_[sources, frontal_sources], np.r_[labels, frontal_labels]
        sides = np.r_[sides, sides]
    usual = sources.mean(0)
    placed = np.nanmedian(np.where(np.isnan(frontal_labels).all(0), typical, frontal_labels), axis=0)
    apart, face_3d = distances_between(placed, frontal), _place_on_face(face, frontal, placed)
    mixing, unmixing = _kriging(face, face_3d)

    reach = _UNFAMILIAR * max(np.linalg.norm(sources - usual, axis=2).mean(), _LEAST)
    correction = ShapeCorrection(*_on_device((usual, reach, mixing)))
    familiarity = np.asarray(jax.jit(jax.vmap(correction.familiarity))(_on_device(sources)))
    inputs = familiarity[:, None, None] * (sources - usual)
    offsets = labels - placed - mixing @ (sources - frontal)
    penalties = ridge / (np.exp(-((apart / _NEAR) ** 2)) + _ELSEWHERE)
    residuals = offsets
    for _ in range(2):
        weights = _slip_weights(residuals)
        handedness = _handedness(offsets, weights, sides)
        even = offsets - sides[:, None, None] * handedness
        slopes, intercepts = _ridge_by_point(inputs, np.nan_to_num(even), weights, penalties)
        residuals = even - slopes @ inputs - intercepts

    residuals = residuals[:count]
    mean_shape = placed + intercepts + mixing @ (face[:, :2] - frontal)
    covariances, smoothing = _residual_model(residuals, placed)
    parts = dict(nearness=nearness(apart), smoothing=smoothing, handedness=handedness)
    head = TransferHead(
        forward=PointMap(*_on_device((face[:, :2], mean_shape, mixing))),
        backward=PointMap(*_on_device((mean_shape, face[:, :2], unmixing))),
        correction=ShapeCorrection(*_on_device((usual, reach, slopes))),
        stages=(),
        **_on_device(parts),
    )
    return FittedGeometry(head, (face_3d - face_3d.mean(0)).astype(np.float32), residuals, covariances)


def _place_on_face(face: np.ndarray, usual: np.ndarray, placed: np.ndarray) -> np.ndarray:
    """Puts each new point beside its nearest source point on the 3D face.

    Frontal photos show no depth. A point gets its neighbours', and recedes by as much as it lies outside the face.
    """
    nearest = distances_between(_parted(placed), _parted(usual)).argmin(1)
    offsets, edges = placed - usual[nearest], ConvexHull(usual, qhull_options="QJ").equations
    outside = np.maximum(placed @ edges[:, :2].T + edges[:, 2], 0).max(1)
    flat = face[nearest, :2] + offsets * (1 - np.exp(-((offsets / _SAME) ** 2)))
    return np.c_[flat, nearness(distances_between(flat, face[:, :2])) @ face[:, 2] + outside]


def _parted(shape: np.ndarray) -> np.ndarray:
    """Moves points that touch apart, so that each lip finds its own. In a tie the first is the upper one."""
    apart = distances_between(shape, shape) + np.eye(len(shape))
    heights = shape[:, 1] + 0.002 * np.sign(np.arange(len(shape)) - apart.argmin(1))
    shifts = _TOUCHING * (apart.min(1) < _TOUCHING) * np.sign(heights - heights[apart.argmin(1)])
    return shape + np.outer(shifts, [0, 1])


def _kriging(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the best linear guesses under the prior: of the targets' moves from the sources', and back again."""

    def covariance(points: np.ndarray) -> np.ndarray:
        field = np.exp(-distances_between(points, sources) / _FIELD_LENGTH)
        return field + _VIEW_VARIANCE * points @ sources.T + 1e3  # the constant lets the whole face shift

    prior = covariance(sources) + _POINT_VARIANCE * np.eye(len(sources))
    mixing = np.linalg.solve(prior, covariance(targets).T).T
    # A point far from all sources says little about them.
    noise = _POINT_VARIANCE + distances_between(targets, sources).min(1) ** 2 / _FIELD_LENGTH**2
    return mixing, np.linalg.solve(mixing @ prior @ mixing.T + np.diag(noise), mixing @ prior).T


def _slip_weights(residuals: np.ndarray) -> np.ndarray:
    """Gives each point of each shape a weight, which is 0 if it is missing and near 0 if it is far off."""
    return np.nan_to_num(1 / (1 + (in_typical_distances(residuals) / _SLIP_DISTANCES) ** 4))


def in_typical_distances(residuals: np.ndarray) -> np.ndarray:
    """Gives each residual's length over the median one of its point."""
    lengths = np.linalg.norm(residuals, axis=2)
    return lengths / np.maximum(np.ma.median(np.ma.masked_invalid(lengths), axis=0).filled(0), _LEAST)


def _handedness(offsets: np.ndarray, weights: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Gives half of the difference between the labelled shapes' mean offsets and the mirrored ones'."""
    terms = weights[..., None], weights[..., None] * np.nan_to_num(offsets)
    masses, sums = (np.stack([own[sides == side].sum(0) for side in (1, -1)]) for own in terms)
    means, seen = sums / np.maximum(masses, 1e-9), masses.min(0) > 0.5
    own = seen * (means[0] - means[1]) / 2
    shared = own.sum(0) / max(seen.sum(), 1)
    return shared + _OWN_HANDEDNESS * seen * (own - shared)


def _ridge_by_point(
    inputs: np.ndarray, outputs: np.ndarray, weights: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solves a weighted ridge for each point, with slopes that x and y share and an intercept for each."""
    shares = (weights / np.maximum(weights.sum(0), 1e-9)).T
    means, intercepts = np.tensordot(shares, inputs, 1), np.einsum("tn,ntc->tc", shares, outputs)
    grams = np.tensordot(shares, inputs @ inputs.mT, 1) - means @ means.mT
    crosses = np.tensordot(shares.T[..., None] * (outputs - intercepts), inputs, ([0, 2], [0, 2]))
    grams += penalties[..., None] * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(grams, crosses[..., None])[..., 0]
    return slopes, intercepts - np.einsum("ts,tsc->tc", slopes, means)


def _residual_model(residuals: np.ndarray, placed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each point's covariance, and the posterior mean of the residual given a noisy reading at each point.

    Few faces give a poor covariance, so half of it comes from how near the points are.
    """
    weights = np.repeat(_slip_weights(residuals), 2, axis=1)
    rows = weights * np.nan_to_num(residuals).reshape(len(weights), -1) / np.sqrt((weights**2).sum(0) + 1e-9)
    measured = rows.T @ rows + _LEAST**2 / 4 * np.eye(rows.shape[1])
    deviations, apart = np.sqrt(np.diag(measured)), distances_between(placed, placed)
    assumed = np.outer(deviations, deviations) * np.kron(np.exp(-apart / _ALIKE), np.eye(2))
    prior = (measured * np.kron(np.exp(-apart), np.ones((2, 2))) + assumed) / 2
    own = np.einsum("iaib->iab", measured.reshape(len(placed), 2, -1, 2))
    return own, np.linalg.solve(prior + np.diag(deviations**2), prior).T


def _on_device(tree: PyTree) -> PyTree:
    return jax.device_put(jax.tree.map(np.float32, tree))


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

    by_fit = zip(*map(fit_stage, stages), strict=True)
    full, *others = (dataclasses.replace(head, stages=own) for own in by_fit)
    held_out = zip(others, folds, strict=True)
    errors = sum(np.asarray(weighted_sum(_errors_by_gain(own, f), f[0].weight)) for own, f in held_out)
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
