"""Training samples, and their folds. The fields may be arrays, or columns that stream through the devices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, UInt32

from facealign_jax.core.batching import batchwise, below_level, concatenate
from facealign_jax.core.geometry.canvas import canvas_frame, draw_canvas, place_in_box
from facealign_jax.core.geometry.crops import Image
from facealign_jax.core.geometry.similarity import Box, Shape
from facealign_jax.core.pytrees import batch

Rows = TypeVar("Rows")
Other = TypeVar("Other")

Fitted = TypeVar("Fitted")
Part = TypeVar("Part")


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
        data_set: The index of the data set that the face comes from.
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
    data_set: Int[Array, "*batch"]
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
        data_set=zero,
        copy=zero,
        seed=jax.random.bits(key, (2,), jnp.uint32),
        weight=jnp.float32(1),
    )


def sample_key(seed: UInt32[Array, "2"], purpose: ArrayLike) -> PRNGKeyArray:
    """Derives a key of the sample's own, the same on whichever device the sample lands."""
    return jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), purpose)


def first_copies(samples: Rows, count: int) -> Rows:
    """Keeps `count` copies of each face, for estimates that don't need them all."""
    kept: Any = below_level(samples, count)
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


def weigh_data_sets(samples: Sample, data_sets: tuple[int, ...], factor: float) -> Sample:
    """Multiplies the weights of the samples that come from these data sets."""
    if not data_sets:
        return samples
    weight = _scale_weights(samples.weight, samples.data_set, np.array(data_sets), float(factor))
    return dataclasses.replace(samples, weight=weight)


@batchwise
def _scale_weights(weight: Array, data_set: Array, scaled: Array, factor: float) -> Array:
    return jnp.where(jnp.isin(data_set, scaled), factor * weight, weight)


class CrossFitted(NamedTuple, Generic[Fitted]):
    """The model of all the folds, and for each fold the one that moves it to the next stage.

    A regressor does far better on its own training faces than on new ones. Moved by it, they would teach the next
    stage that little is left to correct. With a single fold the full model moves them, as in the papers.
    """

    full: Fitted
    out_of_fold: tuple[Fitted, ...]

    def map(self, function: Callable[[Fitted], Other]) -> "CrossFitted[Other]":
        return CrossFitted(function(self.full), tuple(map(function, self.out_of_fold)))


def cross_fit(fit: Callable[[list[Part]], Fitted], parts: list[Part]) -> CrossFitted[Fitted]:
    """Applies a plain fit to all the folds' parts, which are their rows or their sums, and to all but each."""
    full = fit(parts)
    if len(parts) == 1:
        return CrossFitted(full, (full,))
    return CrossFitted(full, tuple(fit(parts[:i] + parts[i + 1 :]) for i in range(len(parts))))


@jax.jit
def add_up(statistics: Sequence[Part]) -> Part:
    """Adds like pytrees, such as the moments of several folds."""
    return jax.tree.map(lambda *leaves: sum(leaves[1:], leaves[0]), *statistics)
