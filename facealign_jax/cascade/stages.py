"""What the methods share: a chain of stages, each of which re-crops the face and improves its shape."""

from typing import NamedTuple, Protocol

import jax
from jaxtyping import Array, PRNGKeyArray

from facealign_jax.cascade.samples import Sample, sample_key
from facealign_jax.core.batching import per_sample
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Shape

Results = dict[str, Array]


class Stage(Protocol):
    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        """Gives the better `shape`, and whatever else is worth inspecting."""


class Alignment(NamedTuple):
    """A method's result on a canvas, with each stage's own. A `Verifier` supplies a missing confidence."""

    shape: Shape
    stages: tuple[Results, ...]
    occlusion: Array | None = None
    confidence: Array | None = None


class Aligner:
    """The base of every method's record, which holds its trained `stages`."""

    stages: tuple[Stage, ...]

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        """Aligns a face. `first_stage` is above 0 when `shape` is already near it."""
        return run_stages(self.stages[first_stage:], canvas, shape, key)

    @property
    def is_random(self) -> bool:
        """Whether the result depends on the key."""
        return False


def run_stages(stages: tuple[Stage, ...], canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Alignment:
    """Passes a shape through the stages in turn."""
    results = []
    for index, stage in enumerate(stages):
        results.append(stage(canvas, shape, jax.random.fold_in(key, index)))
        shape = results[-1]["shape"]
    return Alignment(shape, tuple(results))


@per_sample
def apply_stage(stage: Stage, number: Array, sample: Sample) -> Shape:
    """Moves a sample's shape through a stage, just as `predict` would."""
    return stage(sample.canvas, sample.shape, sample_key(sample.seed, number))["shape"]
