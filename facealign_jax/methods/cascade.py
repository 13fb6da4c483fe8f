"""What the methods share: a chain of stages, each of which re-crops the face and improves its shape."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.batching.columns import per_sample
from facealign_jax.config_keys import Keys
from facealign_jax.errors import InputError
from facealign_jax.features import LEARNED_FEATURE
from facealign_jax.features.extractor import FeatureExtractor
from facealign_jax.features.learned import LearnedExtractor
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cross_fitting import CrossFitted
from facealign_jax.methods.encoder import Encoder, fit_encoder
from facealign_jax.methods.samples import Sample, Split, sample_key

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


@dataclasses.dataclass(frozen=True)
class Task:
    """What a method is fitted for.

    Attributes:
        shapes: The training faces' shapes, aligned to `mean_shape`.
        learned_extractor: Gives the trained feature that a config may name in place of SIFT.
        occlusion_sets: The `source`s of the data sets that mark covered points, where the first one doesn't.
    """

    config: ConfigDict
    scheme: Scheme
    mean_shape: Shape
    shapes: Shapes
    learned_extractor: Callable[[], LearnedExtractor]
    occlusion_sets: tuple[int, ...] = ()

    def fit_encoder(self, settings: ConfigDict, samples: Sample) -> Encoder:
        """Fits the encoder that a stage's settings describe."""
        extractor = (
            self.learned_extractor()
            if settings.feature == LEARNED_FEATURE
            else FeatureExtractor(settings.feature, settings.face_px, settings.cell_px, settings.reach)
        )
        options = {
            name: settings[name] for name in ("shared_pca", "described", "shape_gain") if name in settings
        }
        return fit_encoder(extractor, self.mean_shape, samples, settings.components, **options)


class Aligner:
    """The base of every method's record. `KEYS` has the config keys that the method reads."""

    KEYS: ClassVar[Keys] = {}

    stages: tuple[Any, ...]

    @classmethod
    def config_keys(cls, config: ConfigDict) -> Keys:
        return cls.KEYS

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0) -> Alignment:
        """Aligns a face. `first_stage` is above 0 when `shape` is already near it."""
        return run_stages(self.stages[first_stage:], canvas, shape, key)


class Cascade(Aligner):
    """A method whose stages are fitted in turn. It needs `fit_stage`, and the other steps have defaults."""

    @classmethod
    def start(cls, task: Task, samples: Sample) -> Sample:
        """Gives the samples the shapes that the first stage starts from."""
        return samples

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted[Any]:
        """Fits a stage on the shapes that the stages before it left."""
        raise NotImplementedError

    @classmethod
    def advance(cls, task: Task, stage: Any, number: Array, samples: Sample) -> Array:
        """Moves training samples through a stage, and returns their shapes."""
        return apply_stage(stage, number, samples)

    @classmethod
    def assemble(cls, task: Task, stages: tuple[Any, ...], data: Split[Sample]) -> Self:
        """Makes the aligner. The samples still have their first shapes."""
        return cls(stages)  # type: ignore[call-arg]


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


def advance_split(
    method: type[Cascade], task: Task, fitted: CrossFitted[Any], number: int, data: Split[Sample]
) -> Split[Sample]:
    """Moves each fold by its out-of-fold stage, and the validation samples by the full one."""
    purpose: Any = np.int32(number)  # an array, so that stages of one size share a program
    folds = zip(fitted.out_of_fold, data.folds, strict=True)
    return Split(
        tuple(fold.at(method.advance(task, stage, purpose, fold)) for stage, fold in folds),
        data.validation.at(apply_stage(fitted.full, purpose, data.validation)),
    )


def stage_settings(config: ConfigDict) -> list[ConfigDict]:
    """Makes one config a stage from `config.stages`, where each key has a value a stage or one for all."""
    columns = {name: v if isinstance(v, tuple | list) else (v,) for name, v in config.stages.items()}
    count = max(len(values) for values in columns.values())
    for name, values in columns.items():
        if len(values) not in (1, count):
            raise InputError(f"config.stages.{name} has {len(values)} values for {count} stages")
    return [
        ConfigDict({"number": i + 1} | {name: values[i % len(values)] for name, values in columns.items()})
        for i in range(count)
    ]
