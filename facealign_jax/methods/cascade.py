"""What the methods share: a chain of stages, each of which re-crops the face and improves its shape."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.errors import InputError
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.samples import Columns, Job, Split, sample_key


class Stage(Protocol):
    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> dict[str, Array]:
        """The better `shape`, and whatever else is worth inspecting. `face` is as in the samples."""


class Alignment(NamedTuple):
    """A method's result on a canvas, with each stage's own. A `Verifier` stands in for a missing confidence."""

    shape: Shape
    stages: tuple[dict[str, Array], ...]
    occlusion: Array | None = None
    confidence: Array | None = None


AnyStage = TypeVar("AnyStage", bound=Stage)


def run_stages(stages: tuple[Stage, ...], canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Alignment:
    results = []
    for index, stage in enumerate(stages):
        results.append(stage(canvas, shape, jax.random.fold_in(key, index), -1))
        shape = results[-1]["shape"]
    return Alignment(shape, tuple(results))


def advance(stage: Stage, number: int, *, canvas: Array, shape: Array, seed: Array, face: Array) -> Columns:
    """Moves a sample's `shape` through a stage, just as `predict` would."""
    return {"shape": stage(canvas, shape, sample_key(seed, number), face)["shape"]}


def fit_stages(
    job: Job,
    fit_stage: Callable[[ConfigDict, Split], CrossFitted[AnyStage]],
    data: Split,
    advance_training: Callable[..., Columns] = advance,
) -> tuple[AnyStage, ...]:
    """Fits each stage on the shapes that the stages before it leave."""
    stages = []
    for settings in stage_settings(job.config):
        fitted = job.journal.remember(
            f"stage_{settings.number}", functools.partial(fit_stage, settings, data)
        )
        data = Split(
            data.train.map_each(advance_training, fitted.stand_ins, settings.number),
            data.validation.map(advance, fitted.whole, settings.number),
        )
        job.journal.report(settings.number, data)
        stages.append(fitted.whole)
    return tuple(stages)


def stage_settings(config: ConfigDict) -> list[ConfigDict]:
    """One config a stage, from `config.stages`, where each tuple has a value a stage or one for all."""
    columns: dict[str, Any] = config.stages.to_dict()
    count = max(len(values) for values in columns.values())
    for name, values in columns.items():
        if len(values) not in (1, count):
            raise InputError(f"config.stages.{name} has {len(values)} values for {count} stages")
    return [
        ConfigDict({"number": i + 1} | {name: values[i % len(values)] for name, values in columns.items()})
        for i in range(count)
    ]
