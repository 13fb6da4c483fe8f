"""Training samples. Their fields may be arrays, or the columns that training streams through the devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, UInt32

from facealign_jax.batching.columns import batchwise, below_level, concatenate
from facealign_jax.geometry.canvas import canvas_frame, draw_canvas, place_in_box
from facealign_jax.geometry.crops import Image
from facealign_jax.geometry.similarity import Box, Shape
from facealign_jax.pytrees import batch

Rows = TypeVar("Rows")
Other = TypeVar("Other")


@batch
class Sample:
    """One augmented face or, with a leading axis, a batch. Coordinates are the canvas's pixels.

    Attributes:
        background: A canvas without a face.
        truth: The annotated shape, with a likely place for each point that isn't `labelled`.
        covered: Which points are hidden: by a real or pasted occluder, by the head, or outside the photo.
        judged: For which points `covered` is known.
        shape: The current estimate, at first the mean shape in the box.
        face: The face's index among the training shapes, or −1 for any other.
        source: The index of the data set that the face comes from.
        copy: Which of the face's augmented copies this is. Copy 0 is left as it is, in its own box.
        seed: The sample's own random key, as raw data.
        weight: 1, or 0 for a row that only pads a batch.
    """

    canvas: Real[Array, "*batch side side"]
    background: Real[Array, "*batch side side"]
    truth: Float[Array, "*batch landmarks 2"]
    labelled: Bool[Array, "*batch landmarks"]
    covered: Bool[Array, "*batch landmarks"]
    judged: Bool[Array, "*batch landmarks"]
    shape: Float[Array, "*batch landmarks 2"]
    face: Int[Array, "*batch"]
    source: Int[Array, "*batch"]
    copy: Int[Array, "*batch"]
    seed: UInt32[Array, "*batch 2"]
    weight: Float[Array, "*batch"]

    def at(self, shape: Array) -> "Sample":
        """Gives the same sample with another estimate."""
        return dataclasses.replace(self, shape=shape)


def as_sample(key: PRNGKeyArray, mean_shape: Shape, image: Image, box: Box, points: Shape) -> Sample:
    """Makes a sample of a fully labelled face, without augmentation and with a black background."""
    frame, zero = canvas_frame(box), jnp.int32(0)
    canvas, everywhere = draw_canvas(jnp.asarray(image), frame), jnp.ones(len(points), bool)
    return Sample(
        canvas=canvas,
        background=jnp.zeros_like(canvas),
        truth=frame.inverse()(points),
        labelled=everywhere,
        covered=~everywhere,
        judged=everywhere,
        shape=place_in_box(mean_shape),
        face=zero - 1,
        source=zero,
        copy=zero,
        seed=jax.random.bits(key, (2,), jnp.uint32),
        weight=jnp.float32(1),
    )


def sample_key(seed: UInt32[Array, "2"], purpose: ArrayLike) -> PRNGKeyArray:
    """Derives a key of the sample's own, the same on whichever device the sample lands."""
    return jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), purpose)


def first_copies(samples: Any, count: int) -> Any:
    """Keeps `count` copies of each face, for estimates that don't need them all."""
    kept = below_level(samples, count)
    # The last batch runs on into later copies. How far depends on the devices, so those must not count.
    return dataclasses.replace(kept, weight=_mask_copies(kept.weight, kept.copy, count))


@batchwise
def _mask_copies(weight: Array, copy: Array, count: int) -> Array:
    return weight * (copy < count)


class Split(NamedTuple, Generic[Rows]):
    """Training rows in folds that share no face, and validation rows."""

    folds: tuple[Rows, ...]
    validation: Rows

    @property
    def train(self) -> Rows:
        return concatenate(self.folds)

    def map(self, function: Callable[[Rows], Other]) -> "Split[Other]":
        return Split(tuple(map(function, self.folds)), function(self.validation))

    def first_copies(self, count: int) -> "Split[Rows]":
        return self.map(lambda rows: first_copies(rows, count))


def weigh_sources(data: Split[Sample], sources: tuple[int, ...], factor: float) -> Split[Sample]:
    """Multiplies the weights of the training samples that come from these data sets."""
    if not sources:
        return data
    weights = (
        _scale_sources(fold.weight, fold.source, np.array(sources), float(factor)) for fold in data.folds
    )
    folds = (dataclasses.replace(fold, weight=own) for fold, own in zip(data.folds, weights, strict=True))
    return Split(tuple(folds), data.validation)


@batchwise
def _scale_sources(weight: Array, source: Array, sources: Array, factor: float) -> Array:
    return jnp.where(jnp.isin(source, sources), factor * weight, weight)
