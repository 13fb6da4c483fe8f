"""The pose-indexed appearance φ(I; x) that every method regresses from: descriptors, shortened by PCA."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from facealign_jax.cascade.samples import Sample, first_copies
from facealign_jax.core.backbones import LearnedExtractor
from facealign_jax.core.batching import per_sample, summed
from facealign_jax.core.features import FeatureExtractor
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Shape, Similarity, fit_similarity
from facealign_jax.core.kernels import DenseMap
from facealign_jax.core.pytrees import record, static
from facealign_jax.solvers.statistics import Moments, moments, principal_axes

Extractor = FeatureExtractor | LearnedExtractor


class AlignedCrop(NamedTuple):
    """A face cropped upright around an estimate: the crop's pose, its map, and the estimate in face units."""

    pose: Similarity
    dense_map: DenseMap
    shape: Shape

    def to_face_units(self, points: Array) -> Array:
        return self.pose.inverse()(points)


def aligned_crop(extractor: Extractor, mean_shape: Shape, canvas: Canvas, shape: Shape) -> AlignedCrop:
    pose = fit_similarity(mean_shape, shape)
    return AlignedCrop(pose, extractor.dense_map(canvas, pose), pose.inverse()(shape))


def evenly(landmarks: int, count: int) -> slice | np.ndarray:
    """Indexes `count` of the landmarks, at even steps."""
    return slice(None) if count == landmarks else np.linspace(0, landmarks - 1, count).round().astype(int)


@record
class Encoder:
    """Describes shapes by one block of values a landmark, centred and of about unit length in all.

    Attributes:
        basis: One PCA basis for each landmark, or a single one for all.
        centre: It has a row for each landmark that is described, which may be fewer than all.
        shape_gain: If above 0, each block ends with the point's offset from the mean shape, times this.
    """

    extractor: Extractor
    mean_shape: Shape
    basis: Float[Array, "bases values components"]
    centre: Float[Array, "described components"]
    shape_gain: float = static()

    def crop(self, canvas: Canvas, shape: Shape) -> AlignedCrop:
        return aligned_crop(self.extractor, self.mean_shape, canvas, shape)

    def __call__(self, crop: AlignedCrop, shapes: Float[Array, "*shapes landmarks 2"]) -> Array:
        """Gives the `[*shapes, described * block]` appearances of shapes in face units."""
        described = evenly(len(self.mean_shape), len(self.centre))
        by_landmark = shapes.reshape(-1, *self.mean_shape.shape).swapaxes(0, 1)[described]
        descriptors = self.extractor.describe(crop.dense_map, by_landmark)
        blocks = descriptors @ (self.basis[0] if len(self.basis) == 1 else self.basis) - self.centre[:, None]
        if self.shape_gain:
            offsets = by_landmark - self.mean_shape[described][:, None]
            blocks = jnp.concatenate([blocks, self.shape_gain * offsets], axis=-1)
        return blocks.swapaxes(0, 1).reshape(*shapes.shape[:-2], -1)


def fit_encoder(
    extractor: Extractor,
    mean_shape: Shape,
    samples: Sample,
    components: int = 32,
    axis_name: str | None = None,
    *,
    shared_pca: bool = False,
    described: int = 0,
    shape_gain: float = 0.0,
) -> Encoder:
    """Learns a PCA of so many `components` from the descriptors at the samples' shapes.

    `shared_pca` fits one basis for all landmarks, `described` reads only so many of them, and `shape_gain`
    adds the shape itself, times that.
    """
    sums = _descriptor_moments(extractor, mean_shape, first_copies(samples, 2), axis_name=axis_name)
    chosen = evenly(len(mean_shape), min(described or len(mean_shape), len(mean_shape)))
    basis, centre = _bases(jax.tree.map(lambda leaf: leaf[chosen], sums), components, shared_pca)
    return Encoder(extractor, mean_shape, basis, centre, shape_gain)


@per_sample
def _descriptors(extractor: Extractor, mean_shape: Shape, sample: Sample) -> Array:
    crop = aligned_crop(extractor, mean_shape, sample.canvas, sample.shape)
    return extractor.describe(crop.dense_map, crop.shape)


@summed
def _descriptor_moments(extractor: Extractor, mean_shape: Shape, samples: Sample) -> Moments:
    by_landmark = jax.vmap(lambda rows: moments(rows, rows[:, :0], samples.weight), in_axes=1)
    return by_landmark(_descriptors(extractor, mean_shape, samples))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bases(sums: Moments, components: int, shared: bool) -> tuple[Array, Array]:
    means, covariances = jax.vmap(lambda s: (s.means()[0], s.covariances()[0]))(sums)
    if shared:
        covariances = covariances.mean(0, keepdims=True)
    # Batched LAPACK calls can deadlock on a CPU whose cores all run a `pmap`.
    variances, axes = jax.lax.map(lambda c: principal_axes(c, components, mean_square=1.0), covariances)
    basis = axes / jnp.sqrt(len(means) * variances.sum(-1).mean() + 1e-12)
    return basis, jnp.sum(means[:, :, None] * basis, axis=1)
