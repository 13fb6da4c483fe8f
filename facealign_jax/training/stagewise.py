"""What a cascade fills in to be trained stage by stage. Plugins import it, so it needs no OpenCV."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.cascade.encoder import Encoder, Extractor, fit_encoder
from facealign_jax.cascade.samples import CrossFitted, Sample, Split
from facealign_jax.cascade.sdm import Regressor, fit_regressor
from facealign_jax.cascade.stages import Aligner, apply_stage
from facealign_jax.core.config_keys import AMOUNT, FLAG, WHOLE, Choice, Keys, Number, within
from facealign_jax.core.errors import InputError
from facealign_jax.core.features import FEATURES, LEARNED_FEATURE, FeatureExtractor
from facealign_jax.core.geometry.schemes import Indices, Scheme, region_masks
from facealign_jax.core.geometry.similarity import Shape, Shapes
from facealign_jax.learned.aligner import Learned
from facealign_jax.model.files import load
from facealign_jax.model.prediction import METHODS
from facealign_jax.solvers.statistics import Moments

log = logging.getLogger(__name__)
ENCODER_KEYS: Keys = {
    "feature": Choice(FEATURES),
    "face_px": Number(8, 256, 1),
    "cell_px": Number(2, 32, 2),
    "reach": Number(0.5, 4),
    "components": Number(1, 128, 1),
    "shared_pca": FLAG,
    "shape_gain": AMOUNT,
    "described": WHOLE,
}
PENALTY = Number(1e-6, 1e6)
PAIR_KEYS: Keys = within("stages", {**ENCODER_KEYS, "robustness": AMOUNT})
REGRESSION_KEYS: Keys = {**PAIR_KEYS, **within("stages", dict(ridge=PENALTY, locality=AMOUNT, rank=WHOLE))}


@dataclasses.dataclass(frozen=True)
class Task:
    """What a method is fitted for.

    Attributes:
        shapes: The training faces' shapes, aligned to `mean_shape`.
        note: Writes a line to the run's log.
    """

    config: ConfigDict
    scheme: Scheme
    mean_shape: Shape
    shapes: Shapes
    note: Callable[[str], None] = log.debug

    @property
    def mirror(self) -> Indices:
        """The scheme's, or nothing if the run doesn't mirror its faces."""
        return self.scheme.mirror if self.config.augment.mirror else ()

    def fit_encoder(self, settings: ConfigDict, samples: Sample) -> Encoder:
        """Fits the encoder that a stage's settings describe."""
        extractor: Extractor
        if settings.feature == LEARNED_FEATURE:
            extractor = cast(Learned, load("learned").aligner).stages[-1].extractor
        else:
            extractor = FeatureExtractor(settings.feature, settings.face_px, settings.cell_px, settings.reach)
        options = {name: settings[name] for name in ("components", "shared_pca", "described", "shape_gain")}
        return fit_encoder(extractor, self.mean_shape, samples, **options)

    def fit_regressor(self, settings: ConfigDict, encoder: Encoder, sums: Moments) -> Regressor:
        """Fits the regressor that a stage's settings describe."""
        regions = region_masks(self.scheme, np.asarray(self.mean_shape))
        return fit_regressor(encoder, regions, sums, settings.ridge, settings.locality, settings.rank)


class Stagewise:
    """How a method's stages are fitted. It needs `fit_stage`, and `KEYS` with the config keys that it reads."""

    KEYS: ClassVar[Keys] = {}

    @classmethod
    def config_keys(cls, config: ConfigDict) -> Keys:
        return cls.KEYS

    @classmethod
    def start(cls, task: Task, samples: Sample) -> Sample:
        """Gives the samples the shapes that the first stage starts from."""
        return samples

    @classmethod
    def fit_stage(cls, task: Task, settings: ConfigDict, data: Split[Sample]) -> CrossFitted:
        """Fits a stage on the shapes that the stages before it left."""
        raise NotImplementedError

    @classmethod
    def advance(cls, task: Task, stage: Any, number: Array, samples: Sample) -> Array:
        """Moves training samples through a stage, and returns their shapes."""
        return apply_stage(stage, number, samples)

    @classmethod
    def assemble(cls, task: Task, stages: tuple, data: Split[Sample]) -> Aligner:
        """Makes the aligner. The samples still have their first shapes."""
        return METHODS[task.config.method](stages)  # type: ignore[call-arg]


class Cascade(Aligner, Stagewise):
    """The base of a method of your own: a record of `stages`, with the class methods that fit them."""


def advance_split(
    method: type[Stagewise], task: Task, fitted: CrossFitted, number: int, data: Split[Sample]
) -> Split[Sample]:
    """Moves each fold by its out-of-fold stage, and the validation samples by the full one."""
    purpose = cast(Array, np.int32(number))  # an array, so that stages of one size share a program
    folds = zip(fitted.out_of_fold, data.folds, strict=True)
    moved = tuple(fold.at(method.advance(task, stage, purpose, fold)) for stage, fold in folds)
    return Split(moved, data.validation.at(apply_stage(fitted.full, purpose, data.validation)))


def stage_settings(config: ConfigDict) -> list[ConfigDict]:
    """Makes one config a stage from `config.stages`, where each key has a value a stage or one for all."""
    columns = {name: v if isinstance(v, tuple | list) else (v,) for name, v in config.stages.items()}
    count = max(len(values) for values in columns.values())
    for name, values in columns.items():
        if len(values) not in (1, count):
            raise InputError(f"config.stages.{name} has {len(values)} values for {count} stages")
    stages = ({name: values[i % len(values)] for name, values in columns.items()} for i in range(count))
    return [ConfigDict({"number": number} | own) for number, own in enumerate(stages, 1)]
