"""The faces that a run learns from: dividing them by photo, and the samples that a config makes of them."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import Sample, Split
from facealign_jax.core.batching import Store
from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.geometry.metrics import normalisers_for
from facealign_jax.core.geometry.missing import fill_missing
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.geometry.similarity import align_to, generalised_procrustes
from facealign_jax.data.faces import (
    AnnotatedFace,
)
from facealign_jax.data.stills import Still
from facealign_jax.training.augment import Augmentation
from facealign_jax.training.box_kinds import BoxKind
from facealign_jax.training.crop_cache import Background, CropCache, annotation_digest
from facealign_jax.training.sampling import Sampler, count_copies, deal_into_folds, occlusion_sets, own_share
from facealign_jax.training.sightings import with_face_boxes
from facealign_jax.training.stagewise import Task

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
        trials: So many fits, each without a part of the faces, cross-validate the model, which then gets them all.
        mean_shape: The landmarks in the initial model's face units, or in those of a whole face around them.
    """

    faces: list[AnnotatedFace]
    scheme: Scheme
    backgrounds: list[Background]
    store: Store
    validation: list[AnnotatedFace]
    trials: int = 0
    mean_shape: np.ndarray | None = None
    boxes: BoxKind = BoxKind()  # noqa: RUF009, as it is immutable

    @property
    def normaliser(self) -> str:
        """Names the distance that the run's NME is in percent of."""
        shapes = np.stack([face.points for face in self.faces + self.validation])
        return normalisers_for(self.scheme, shapes)[0]

    def identity(self) -> dict[str, object]:
        """Tells this data from any other, wherever its folder is."""
        files = [face.still.path for face in self.faces if isinstance(face.still, Still)]
        validation = self.validation and annotation_digest(self.validation)
        extras = {"validation": validation, "cross_validation": self.trials}
        return {
            "annotations": annotation_digest(self.faces),
            "image_bytes": sum(path.stat().st_size for path in files),
            "backgrounds": len(self.backgrounds),
            "scheme": dataclasses.asdict(self.scheme),
        } | {name: value for name, value in extras.items() if value}

    def divide(self, config: ConfigDict) -> tuple[Division, list[Division]]:
        """Gives the division that the model is fitted on, and one for each trial, or says why it can't."""
        most = config.data.max_faces or None
        if not self.trials:
            training, validation = split_by_photo(self.faces, config.data.validation_share)
            return self._filled(training[:most], validation + self.validation), []
        faces = [*itertools.chain(*shuffled_photos(self.faces))][:most]
        photos, trials = shuffled_photos(faces), []
        for index in range(count := min(self.trials, len(photos))):
            others = [face for rank, photo in enumerate(photos) if rank % count != index for face in photo]
            trials.append(self._filled(others, [*itertools.chain(*photos[index::count])]))
        # The trials calibrate it. For what else needs validation faces, other copies of the training faces do.
        return self._filled(faces, self.validation or list(faces)), trials

    def _filled(self, training: list[AnnotatedFace], validation: list[AnnotatedFace]) -> Division:
        filled = fill_missing(np.stack([face.points for face in training + validation]), self.scheme.mirror)
        return Division(training, validation, np.split(filled, [len(training)]))

    def prepare(
        self, config: ConfigDict, division: Division, limit: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[Task, Split[Sample], Sampler]:
        """Gives the task, the augmented samples and the training faces' sampler. `limit` caps their copies."""
        training, validation, filled = division
        mean_shape, shapes = generalised_procrustes(jnp.asarray(filled[0], jnp.float32))
        if self.mean_shape is not None:
            mean_shape = jnp.asarray(self.mean_shape, jnp.float32)
            shapes = jax.vmap(align_to, (None, 0))(mean_shape, shapes)
        names = [field.name for field in dataclasses.fields(Augmentation) if field.name != "by_box"]
        amounts, by_box = {name: config.augment[name] for name in names}, self.boxes.by_box
        amounts["box_jitter"] = max(amounts["box_jitter"], self.boxes.jitter)
        how = (Augmentation(**amounts, by_box=by_box), self.scheme, mean_shape)

        def sampler(faces: list[AnnotatedFace], points: np.ndarray) -> Sampler:
            whole = [dataclasses.replace(face, points=own) for face, own in zip(faces, points, strict=True)]
            whole = with_face_boxes(whole, np.asarray(mean_shape)) if self.boxes.fitted else whole
            everyone = self.faces + self.validation
            cache = CropCache(self.store.folder, own_share(whole), everyone, self.backgrounds, by_box)
            return Sampler(faces, cache, faces is training, config.seed, how)

        trainer, validator = sampler(training, filled[0]), sampler(validation, filled[1])
        in_occlusion_set = np.isin([face.data_set for face in training], occlusion_sets(self.faces))
        copies = limit(count_copies(np.asarray(shapes), in_occlusion_set, config.data))
        folds = deal_into_folds(copies, config.data.folds)
        samples = tuple(trainer.copies(fold, config.batch_size, self.store) for fold in folds)
        copies = np.full(len(validation), config.data.validation_copies)
        data = Split(samples, validator.copies(copies, config.batch_size, self.store))
        return Task(config, self.scheme, mean_shape, shapes), data, trainer


def split_by_photo(
    faces: list[AnnotatedFace], share: float
) -> tuple[list[AnnotatedFace], list[AnnotatedFace]]:
    """Gives training and validation faces that have no photo in common, each in a fixed, shuffled order."""
    photos = shuffled_photos(faces)
    held_out = min(max(1, round(share * len(photos))), len(photos) - 2)
    return [*itertools.chain(*photos[held_out:])], [*itertools.chain(*photos[:held_out])]


def shuffled_photos(faces: list[AnnotatedFace]) -> list[list[AnnotatedFace]]:
    """Groups the faces by photo, in an order that depends on the photos' names alone."""
    by_photo = collections.defaultdict(list)
    for face in faces:
        by_photo[face.photo].append(face)
    if len(by_photo) < 3:
        raise InputError(f"training needs faces from at least 3 photos, and there are {len(by_photo)}")
    names = sorted(by_photo, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    return [by_photo[name] for name in names]


def kept_apart(faces: list[AnnotatedFace], validation: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Gives the copies of a photo one `photo`, and leaves out the faces whose photo is among the `validation`."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and `predict` has no use for it

    everyone = faces + validation
    # Validation faces that only share a name with a training photo are other ones.
    keys = [(index >= len(faces), face.photo) for index, face in enumerate(everyone)]
    photos = DisjointSet(keys)
    for first, *others in _copies(everyone):
        for other in others:
            photos.merge(keys[first], keys[other])
    names: dict[tuple[bool, str], str] = {}  # of the photos that no validation face has
    for group in photos.subsets():
        if not any(validates for validates, _ in group):
            names |= dict.fromkeys(group, min(name for _, name in group))
    pairs = zip(faces, keys, strict=False)
    kept = [dataclasses.replace(face, photo=names[key]) for face, key in pairs if key in names]
    if not kept:
        raise InputError("every training photo is among the validation faces too; validate on other photos")
    if lost := len(faces) - len(kept):
        log.warning("%d training faces are left out, as their photos are among the validation faces", lost)
    return kept


def _copies(faces: list[AnnotatedFace]) -> Iterator[list[int]]:
    """Yields groups of faces whose files have the same bytes, or whose labels and pixels are the same."""

    def size(face: AnnotatedFace) -> Hashable:
        still = face.still
        return (still.path.stat().st_size, still.frame, still.time) if isinstance(still, Still) else face.name

    @functools.cache  # a group photo has many faces, and a video many frames
    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def content(face: AnnotatedFace) -> Hashable:
        # The name of an image in memory is a hash of its pixels.
        return digest(face.still.path) if isinstance(face.still, Still) else face.name

    def pixels(face: AnnotatedFace) -> Hashable:
        image = attempt(face.pixels)
        return hashlib.sha256(image.tobytes()).digest() if isinstance(image, np.ndarray) else face.where

    def alike(indices: list[int], key: Callable[[AnnotatedFace], Hashable]) -> list[list[int]]:
        groups = collections.defaultdict(list)
        for index in indices:
            groups[key(faces[index])].append(index)
        return [group for group in groups.values() if len(group) > 1]

    # The quick test comes first, so that few files are read.
    for quick, sure in ((size, content), (lambda face: face.points.tobytes(), pixels)):
        for group in alike(list(range(len(faces))), quick):
            yield from alike(group, sure)
