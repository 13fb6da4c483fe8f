"""The pose-indexed appearance φ(I; x) that every method regresses from: descriptors, shortened by PCA."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from facealign_jax.features.feature import DenseMap
from facealign_jax.features.learned import LEARNED_FEATURE, LearnedView
from facealign_jax.features.view import View
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape, Similarity, fit_similarity
from facealign_jax.methods.samples import Job, Samples, map_rows
from facealign_jax.pytrees import compact, record, static
from facealign_jax.solvers.moments import Moments, moments
from facealign_jax.solvers.pca import principal_axes


class Look(NamedTuple):
    """A face re-cropped around an estimate: the crop's pose, its map, and the estimate in face units."""

    pose: Similarity
    dense_map: DenseMap
    shape: Shape

    def to_face_units(self, points: Array) -> Array:
        return self.pose.inverse()(points)


def look_at(view: View | LearnedView, mean_shape: Shape, canvas: Canvas, shape: Shape) -> Look:
    pose = fit_similarity(mean_shape, shape)
    return Look(pose, view.dense_map(canvas, pose), pose.inverse()(shape))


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

    view: View | LearnedView
    mean_shape: Shape
    basis: Float[Array, "bases values components"] = compact()
    centre: Float[Array, "described components"]
    shape_gain: float = static()

    def look(self, canvas: Canvas, shape: Shape) -> Look:
        return look_at(self.view, self.mean_shape, canvas, shape)

    def __call__(self, look: Look, shapes: Float[Array, "*shapes landmarks 2"]) -> Array:
        """The `[*shapes, described * block]` appearances of shapes in face units."""
        described = evenly(len(self.mean_shape), len(self.centre))
        by_landmark = shapes.reshape(-1, *self.mean_shape.shape).swapaxes(0, 1)[described]
        descriptors = self.view.describe(look.dense_map, by_landmark)
        blocks = descriptors @ (self.basis[0] if len(self.basis) == 1 else self.basis) - self.centre[:, None]
        if self.shape_gain:
            offsets = by_landmark - self.mean_shape[described][:, None]
            blocks = jnp.concatenate([blocks, self.shape_gain * offsets], axis=-1)
        return blocks.swapaxes(0, 1).reshape(*shapes.shape[:-2], -1)


def fit_encoder(job: Job, settings: ConfigDict, samples: Samples) -> Encoder:
    """Learns the PCA from the descriptors at the samples' current shapes."""
    mean_shape = job.mean_shape
    view = (
        job.learned_view()
        if settings.feature == LEARNED_FEATURE
        else View(settings.feature, settings.face_px, settings.cell_px, settings.reach)
    )
    sums = samples.first_copies(2).sum(_descriptor_moments, view, mean_shape)
    described = evenly(len(mean_shape), min(settings.get("described") or len(mean_shape), len(mean_shape)))
    sums = jax.tree.map(lambda by_landmark: by_landmark[described], sums)
    basis, centre = _bases(sums, settings.components, settings.shared_pca)
    return Encoder(view, mean_shape, basis, centre, settings.shape_gain)


def _descriptor_moments(
    view: View | LearnedView, mean_shape: Shape, *, canvas: Array, shape: Array, weight: Array
) -> Moments:
    def describe(sample: tuple[Canvas, Shape]) -> Array:
        look = look_at(view, mean_shape, *sample)
        return view.describe(look.dense_map, look.shape)

    descriptors = map_rows(describe, (canvas, shape))
    return jax.vmap(lambda rows: moments(rows, rows[:, :0], weight), in_axes=1)(descriptors)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bases(sums: Moments, components: int, shared: bool) -> tuple[Array, Array]:
    means, covariances = jax.vmap(lambda s: (s.means()[0], s.covariances()[0]))(sums)
    if shared:
        covariances = covariances.mean(0, keepdims=True)
    variances, axes = jax.vmap(lambda c: principal_axes(c, components, mean_square=1.0))(covariances)
    basis = axes / jnp.sqrt(len(means) * variances.sum(-1).mean() + 1e-12)
    return basis, jnp.sum(means[:, :, None] * basis, axis=1)
