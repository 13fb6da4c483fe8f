"""The faces that a run and the run of its `polish` share, and the samples that a config makes of them."""

import dataclasses
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import Store
from facealign_jax.datasets.backgrounds import Background
from facealign_jax.datasets.crop_cache import CropCache, annotation_digest
from facealign_jax.datasets.faces import AnnotatedFace, split_by_photo
from facealign_jax.datasets.missing import fill_missing
from facealign_jax.features.learned import LearnedExtractor
from facealign_jax.geometry.metrics import normalisers_for
from facealign_jax.geometry.procrustes import generalised_procrustes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Still
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.model import METHODS
from facealign_jax.methods.samples import Sample, Split
from facealign_jax.model_files import load
from facealign_jax.training.augment import Augmentation
from facealign_jax.training.balance import count_copies, occlusion_sets
from facealign_jax.training.sampling import Sampler, deal_into_folds, own_share

# The training faces, the validation faces, and the points of each with the missing ones filled in.
Division = tuple[list[AnnotatedFace], list[AnnotatedFace], list[np.ndarray]]

# Descent draws its own samples, and needs these only to report its training error.
_REPORTED_FACES = 600

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """`validation` has the faces that validate beside those that are split off from `faces`."""

    faces: list[AnnotatedFace]
    scheme: Scheme
    backgrounds: list[Background]
    store: Store
    validation: list[AnnotatedFace]

    @property
    def normaliser(self) -> str:
        """Names the distance that the run's NME is in percent of."""
        return normalisers_for(self.scheme, np.stack([face.points for face in self.faces + self.validation]))[
            0
        ]

    def identity(self) -> dict[str, Any]:
        """Tells this data from any other, wherever its folder is."""
        files = [face.still.path for face in self.faces if isinstance(face.still, Still)]
        return {
            "annotations": annotation_digest(self.faces),
            "image_bytes": sum(path.stat().st_size for path in files),
            "backgrounds": len(self.backgrounds),
            "scheme": dataclasses.asdict(self.scheme),
        } | ({"validation": annotation_digest(self.validation)} if self.validation else {})

    def divide(self, config: ConfigDict) -> Division:
        """Splits off the validation faces and fills in missing points, or says why it can't."""
        training, validation = split_by_photo(self.faces, config.data.validation_share)
        training, validation = training[: config.data.max_faces or None], validation + self.validation
        filled = fill_missing(np.stack([face.points for face in training + validation]), self.scheme.mirror)
        return training, validation, np.split(filled, [len(training)])

    def prepare(self, config: ConfigDict, division: Division) -> tuple[Task, Split[Sample], Sampler]:
        """Gives the task, the augmented samples, and the sampler of the training faces."""
        training, validation, filled = division
        self._introduce(config.method, len(training), len(validation))
        mean_shape, shapes = generalised_procrustes(jnp.asarray(filled[0], jnp.float32))
        amounts = {
            field.name: config.augment.get(field.name, 0.0) for field in dataclasses.fields(Augmentation)
        }
        how = (Augmentation(**amounts), self.scheme, mean_shape)

        def sampler(faces: list[AnnotatedFace], points: np.ndarray) -> Sampler:
            whole = [dataclasses.replace(face, points=own) for face, own in zip(faces, points, strict=True)]
            cache = CropCache(
                self.store.folder, own_share(whole), self.faces + self.validation, self.backgrounds
            )
            return Sampler(faces, cache, faces is training, config.seed, how)

        trainer, validator = sampler(training, filled[0]), sampler(validation, filled[1])
        marking = occlusion_sets(self.faces)
        copies = count_copies(
            np.asarray(shapes), np.isin([face.source for face in training], marking), config.data
        )
        if not (issubclass(METHODS[config.method], Cascade) or "confidence" in config):
            copies = copies[:_REPORTED_FACES]
        folds = deal_into_folds(copies, config.data.folds)
        data = Split(
            tuple(trainer.copies(fold, config.batch_size, self.store) for fold in folds),
            validator.copies(
                np.full(len(validation), config.data.validation_copies), config.batch_size, self.store
            ),
        )
        return Task(config, self.scheme, mean_shape, shapes, _learned_extractor, marking), data, trainer

    def _introduce(self, method: str, training: int, validation: int) -> None:
        log.info(
            "%s: %d training and %d validation faces on %d devices; the NME is in percent of the %s",
            *(method, training, validation, jax.device_count(), self.normaliser),
        )
        if not self.scheme.mirror:
            log.info(
                "faces are not mirrored, as no scheme says how these %d points pair up", self.scheme.size
            )
        source = ", ".join(dict.fromkeys(str(photo.path.parent) for photo in self.backgrounds))
        log.info(
            "photos without room for a face-free background get one from %s", source or "made-up textures"
        )


def _learned_extractor() -> LearnedExtractor:
    return load("learned").aligner.stages[-1].extractor
