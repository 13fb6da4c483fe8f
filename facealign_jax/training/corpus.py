"""The faces that a run and the run of its `polish` share, and the samples that a config makes of them."""

import dataclasses
import itertools
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import Store
from facealign_jax.datasets.backgrounds import Background
from facealign_jax.datasets.crop_cache import CropCache, annotation_digest
from facealign_jax.datasets.faces import AnnotatedFace, shuffled_photos, split_by_photo
from facealign_jax.datasets.missing import fill_missing
from facealign_jax.features.learned import LearnedExtractor
from facealign_jax.geometry.metrics import normalisers_for
from facealign_jax.geometry.procrustes import align_to, generalised_procrustes
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Still
from facealign_jax.methods.cascade import Cascade, Task
from facealign_jax.methods.model import METHODS, Model
from facealign_jax.methods.samples import Sample, Split
from facealign_jax.model_files import TRANSFER, load
from facealign_jax.model_files.flat import fingerprint
from facealign_jax.training.augment import Augmentation
from facealign_jax.training.balance import count_copies, occlusion_sets
from facealign_jax.training.box_kinds import BoxKind
from facealign_jax.training.placement import with_face_boxes
from facealign_jax.training.sampling import Sampler, deal_into_folds, own_share

# Descent draws its own samples, and needs these only to report its training error.
_REPORTED_FACES = 600

log = logging.getLogger(__name__)


class Division(NamedTuple):
    """Training and validation faces, and the points of each with the missing ones `filled` in."""

    training: list[AnnotatedFace]
    validation: list[AnnotatedFace]
    filled: list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Corpus:
    """What a run learns from.

    Attributes:
        validation: The faces that validate beside those that are split off from `faces`.
        folds: If there are any, the run is cross-validated, and its model is fitted to all the faces.
        start: The model that the run starts from.
        mean_shape: The landmarks in the start's face units, or in those of a whole face around them.
    """

    faces: list[AnnotatedFace]
    scheme: Scheme
    backgrounds: list[Background]
    store: Store
    validation: list[AnnotatedFace]
    folds: int = 0
    start: Model | None = None
    mean_shape: np.ndarray | None = None
    boxes: BoxKind = BoxKind()  # noqa: RUF009, as it is immutable

    @property
    def normaliser(self) -> str:
        """Names the distance that the run's NME is in percent of."""
        shapes = np.stack([face.points for face in self.faces + self.validation])
        return normalisers_for(self.scheme, shapes)[0]

    def identity(self) -> dict[str, Any]:
        """Tells this data from any other, wherever its folder is."""
        files = [face.still.path for face in self.faces if isinstance(face.still, Still)]
        extras = {
            "validation": self.validation and annotation_digest(self.validation),
            "cross_validation": self.folds,
            "init": self.start and fingerprint(self.start),
        }
        return {
            "annotations": annotation_digest(self.faces),
            "image_bytes": sum(path.stat().st_size for path in files),
            "backgrounds": len(self.backgrounds),
            "scheme": dataclasses.asdict(self.scheme),
        } | {name: value for name, value in extras.items() if value}

    def divide(self, config: ConfigDict) -> tuple[Division, list[Division]]:
        """Gives the division that the model is fitted on, and one for each fold, or says why it can't."""
        most = config.data.max_faces or None
        if not self.folds:
            training, validation = split_by_photo(self.faces, config.data.validation_share)
            return self._filled(training[:most], validation + self.validation), []
        faces = [*itertools.chain(*shuffled_photos(self.faces))][:most]
        photos, folds = shuffled_photos(faces), []
        for index in range(count := min(self.folds, len(photos))):
            others = [face for rank, photo in enumerate(photos) if rank % count != index for face in photo]
            folds.append(self._filled(others, [*itertools.chain(*photos[index::count])]))
        # The folds calibrate it. For what else needs validation faces, other copies of the training faces do.
        return self._filled(faces, self.validation or list(faces)), folds

    def _filled(self, training: list[AnnotatedFace], validation: list[AnnotatedFace]) -> Division:
        filled = fill_missing(np.stack([face.points for face in training + validation]), self.scheme.mirror)
        return Division(training, validation, np.split(filled, [len(training)]))

    def prepare(self, config: ConfigDict, division: Division) -> tuple[Task, Split[Sample], Sampler]:
        """Gives the task, the augmented samples, and the sampler of the training faces."""
        training, validation, filled = division
        mean_shape, shapes = generalised_procrustes(jnp.asarray(filled[0], jnp.float32))
        if self.mean_shape is not None:
            mean_shape = jnp.asarray(self.mean_shape, jnp.float32)
            shapes = jax.vmap(align_to, (None, 0))(mean_shape, shapes)
        by_box = self.boxes.by_box
        amounts = {
            field.name: config.augment.get(field.name, 0.0) for field in dataclasses.fields(Augmentation)
        }
        amounts["box_jitter"] = max(amounts["box_jitter"], self.boxes.jitter)
        how = (Augmentation(**amounts | {"by_box": by_box}), self.scheme, mean_shape)

        def sampler(faces: list[AnnotatedFace], points: np.ndarray) -> Sampler:
            whole = [dataclasses.replace(face, points=own) for face, own in zip(faces, points, strict=True)]
            whole = with_face_boxes(whole, np.asarray(mean_shape)) if self.boxes.fitted else whole
            cache = CropCache(
                self.store.folder, own_share(whole), self.faces + self.validation, self.backgrounds, by_box
            )
            return Sampler(faces, cache, faces is training, config.seed, how)

        trainer, validator = sampler(training, filled[0]), sampler(validation, filled[1])
        marking = occlusion_sets(self.faces)
        copies = count_copies(
            np.asarray(shapes), np.isin([face.source for face in training], marking), config.data
        )
        if not (
            config.method == TRANSFER or issubclass(METHODS[config.method], Cascade) or "confidence" in config
        ):
            copies = copies[:_REPORTED_FACES]
        if "max_samples" in config.data:
            copies = copies.clip(max=max(2, config.data.max_samples // len(copies)))
        folds = deal_into_folds(copies, config.data.folds)
        data = Split(
            tuple(trainer.copies(fold, config.batch_size, self.store) for fold in folds),
            validator.copies(
                np.full(len(validation), config.data.validation_copies), config.batch_size, self.store
            ),
        )
        return Task(config, self.scheme, mean_shape, shapes, _learned_extractor, marking), data, trainer

    def introduce(self, method: str, division: Division) -> None:
        """Logs what the run learns from."""
        faces = f"{len(division.training)} training and {len(division.validation)} validation faces"
        log.info(
            "%s: %s on %d devices; the NME is in percent of the %s",
            method,
            f"{len(division.training)} training faces, cross-validated," if self.folds else faces,
            *(jax.device_count(), self.normaliser),
        )
        if not self.scheme.mirror:
            log.info("faces are not mirrored, as these %d points form no symmetric pairs", self.scheme.size)
        source = ", ".join(dict.fromkeys(str(photo.path.parent) for photo in self.backgrounds))
        log.info(
            "photos without room for a face-free background get one from %s", source or "made-up textures"
        )


def _learned_extractor() -> LearnedExtractor:
    return load("learned").aligner.stages[-1].extractor
