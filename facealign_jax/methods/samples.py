"""What a method's `fit` is given: a table of samples to map and sum over, and a place to keep its progress.

A method never sees all the samples at once, so the same code trains on one core or on a pod. Its functions
take parameters positionally, and name the columns that they read as keyword-only arguments.

The columns at the start, in canvas pixels:
    canvas: The augmented face.
    backdrop: A face-free canvas.
    truth: The annotated shape.
    shape: The current estimate, at first the mean shape in the box.
    hidden: Which points a pasted occluder covers.
    face: The index of the face in `Job.shapes`, or −1 for a validation face.
    copy: Which of the face's augmented copies this is. Copy 0 is left as it is, in its own box.
    seed: The sample's own random key, as raw data.
    weight: 1, or 0 for a row that only fills up a batch.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.features.learned import LearnedView
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.geometry.similarity import Shape

Tree = TypeVar("Tree")
Columns = dict[str, Array]


class Samples(Protocol):
    def map(self, function: Callable[..., Columns], *params: Any) -> "Samples":
        """The table with the columns that `function` returns for each *sample* added or replaced."""

    def sum(self, function: Callable[..., Tree], *params: Any) -> Tree:
        """The sum of what `function` returns for each *batch*. It must weigh the rows by `weight`."""

    def first_copies(self, count: int) -> "Samples":
        """About `count` samples a face, for estimates that don't need them all."""

    def rename(self, column: str, name: str) -> "Samples":
        """The table in which `column` goes by `name`."""


class Folds(NamedTuple):
    """Samples in groups that share no face, so that what is fitted without one group can be tried on it."""

    groups: tuple[Samples, ...]

    def map(self, function: Callable[..., Columns], *params: Any) -> "Folds":
        return Folds(tuple(group.map(function, *params) for group in self.groups))

    def map_each(self, function: Callable[..., Columns], own: Sequence[Any], *params: Any) -> "Folds":
        """As `map`, with a first parameter of each group's own."""
        return Folds(
            tuple(group.map(function, first, *params) for group, first in zip(self.groups, own, strict=True))
        )

    def sum(self, function: Callable[..., Tree], *params: Any) -> Tree:
        return add_up(group.sum(function, *params) for group in self.groups)

    def first_copies(self, count: int) -> "Folds":
        return Folds(tuple(group.first_copies(count) for group in self.groups))

    def rename(self, column: str, name: str) -> "Folds":
        return Folds(tuple(group.rename(column, name) for group in self.groups))

    def without(self, index: int) -> "Folds":
        return Folds(self.groups[:index] + self.groups[index + 1 :])


class Split(NamedTuple):
    """Training and validation samples, which go through the same steps."""

    train: Folds
    validation: Samples

    def map(self, function: Callable[..., Columns], *params: Any) -> "Split":
        return Split(self.train.map(function, *params), self.validation.map(function, *params))

    def first_copies(self, count: int) -> "Split":
        return Split(self.train.first_copies(count), self.validation.first_copies(count))


class Journal(Protocol):
    def remember(self, name: str, fit: Callable[[], Tree]) -> Tree:
        """The result of `fit()`, or the one that an interrupted run saved under this name."""

    def report(self, stage: int, data: Split) -> float:
        """Records the errors of the `shape` column, and returns the validation error."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One training run.

    Attributes:
        shapes: The training faces' shapes, aligned to `mean_shape`.
        draw: From a step's number and a count to that many training samples, which no other step has seen.
        helper: The aligner that `config.polish` trained beforehand, or `None`.
        learned_view: Gives the trained feature that a config may name in place of SIFT.
    """

    config: ConfigDict
    scheme: Scheme
    mean_shape: Shape
    shapes: Shapes
    data: Split
    draw: Callable[[int, int], Samples]
    journal: Journal
    helper: Any
    learned_view: Callable[[], LearnedView]


def add_up(trees: Iterable[Tree]) -> Tree:
    return functools.reduce(lambda total, tree: jax.tree.map(operator.add, total, tree), trees)


def sample_key(seed: Array, purpose: ArrayLike) -> PRNGKeyArray:
    """A key of the sample's own, the same on whichever device the sample lands."""
    return jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), purpose)


def map_rows(function: Callable[[Any], Tree], batch: Any) -> Tree:
    """`vmap`, except on a CPU, where one face at a time stays in the cache and is several times faster."""
    return jax.lax.map(function, batch) if jax.default_backend() == "cpu" else jax.vmap(function)(batch)
