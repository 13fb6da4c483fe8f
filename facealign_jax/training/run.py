"""`train`, which turns its arguments into a corpus and a config."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from facealign_jax.batching.columns import Store
from facealign_jax.datasets.backgrounds import find_backgrounds
from facealign_jax.datasets.copies import kept_apart
from facealign_jax.datasets.dataset import Data, gather_faces, gather_validation
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.datasets.scheme_files import choose_scheme
from facealign_jax.errors import InputError
from facealign_jax.methods.model import Model
from facealign_jax.model_files import DETECTOR, TRANSFER, PathLike, load_aligner
from facealign_jax.platforms import float32
from facealign_jax.training.box_kinds import BoxKind, choose_box_kind, detections
from facealign_jax.training.config_checks import check_config
from facealign_jax.training.corpus import Corpus
from facealign_jax.training.detector.run import train_detector
from facealign_jax.training.fitting import fit_and_save
from facealign_jax.training.label_checks import faces_to_leave_out
from facealign_jax.training.placement import named_after, place_labels
from facealign_jax.training.programs import release_programs
from facealign_jax.training.sightings import Sighting, sight, sight_sample
from facealign_jax.training.starts import Start, choose_config, for_warm_start, load_start
from facealign_jax.training.workdir import first_format

# With fewer photos than this, a share of them is too few to validate on.
_FEW_PHOTOS = 200
# Each fold is a run of its own, and a transfer's are quick.
_FOLDS, _TRANSFER_FOLDS = 3, 5
# On hard faces, the model's own errors fault up to about this share of sound labels.
_FEW_SLIPS = 0.03


def train(
    config: ConfigDict | PathLike | None = None,
    data: Data = (),
    workdir: PathLike | None = None,
    backgrounds: PathLike | Sequence[PathLike] | None = None,
    cache: PathLike | None = None,
    scheme_file: PathLike | None = None,
    device_memory: float | None = None,
    validation: Data | None = None,
    init: Start | PathLike | None = None,
    cross_validation: int | None = None,
    check_labels: bool = True,
) -> Any:
    """Trains a `Model`, or a `Detector` if the config is one's, on all devices, or resumes the run in `workdir`.

    Args:
        config: A config, or what `load_config` takes. With `init` it may be left out.
        data: A `Dataset`, a data set's folder or list file, or a list of those with the same landmarks.
        workdir: Gets the model, the config, the log and the checkpoints. Without one, nothing is left on disk.
        backgrounds: One or more folders of face-free images, for the photos that have no room for a background.
        cache: Gets the crop cache and the scratch files, in place of `workdir/cache`.
        scheme_file: A JSON file that describes the landmarks, if they follow no built-in scheme.
        device_memory: The megabytes of samples and features to keep on each device. The rest go to disk.
        validation: More faces, like `data`, that only validate and calibrate the model and fit its head pose.
        init: A model to start from, or what `load` takes. The result inherits its terms of use.
        cross_validation: The number of folds that measure the error, before a fit to all faces, or 0 to split
            off validation faces. By default there are folds for under 200 photos without `validation`.
        check_labels: Whether labels are refused or left out if they don't follow the faces that a model finds.
    """
    check_config(settings := choose_config(config, init))
    start: Any = load_start(settings, init)
    if start and settings.method != TRANSFER:
        settings = for_warm_start(settings, start)
    if cross_validation is not None and (cross_validation < 0 or cross_validation == 1):
        raise InputError(f"cross-validation needs 2 folds or more, or 0 for none, not {cross_validation}")
    named = list(
        map(Path, [backgrounds] if isinstance(backgrounds, str | os.PathLike) else backgrounds or [])
    )
    with float32(), contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
        if settings.method == DETECTOR:
            if validation or scheme_file or cross_validation:
                raise InputError("a detector takes no scheme, and validates on a share of its own data")
            release_programs()
            return train_detector(settings, data, named, Path(folder), bool(workdir), start)
        faces, folders = gather_faces(data, "train")
        held_out = gather_validation(validation, faces) if validation else []
        version, is_transfer = first_format(Path(folder)), settings.method == TRANSFER
        faces, held_out = _as_first_read(faces, version), _as_first_read(held_out, max(version, 5))
        viewer = start if is_transfer else load_aligner()
        # A run that began before format 6 compared its faces neither with one another nor with a model.
        faces = kept_apart(faces, held_out) if version >= 6 else faces
        sightings = sight_sample(viewer, faces + held_out) if version >= 6 or is_transfer else []
        if version >= 6 and check_labels:
            wrong = _wrongly_labelled(viewer, faces + held_out, sightings, is_strict=is_transfer)
            faces, held_out = ([face for face in own if id(face) not in wrong] for own in (faces, held_out))
        trained_on = set(map(id, faces))
        sightings = [each for each in sightings if id(each.face) in trained_on]
        # A run that began before format 5 had no folds, and only the mirror pairs that a scheme named.
        if cross_validation is None and version >= 5 and not held_out:
            is_few = len({face.photo for face in faces}) < _FEW_PHOTOS
            cross_validation = is_few * (_TRANSFER_FOLDS if is_transfer else _FOLDS)
        shapes, file = np.stack([face.points for face in faces]), Path(scheme_file) if scheme_file else None
        scheme = choose_scheme(shapes, file, find_pairs=version >= 5 and not is_transfer)
        store = Store(Path(cache or Path(folder, "cache")), device_memory and 1e6 * device_memory)
        corpus = Corpus(
            faces, scheme, find_backgrounds(folders, named), store, held_out, cross_validation or 0, start
        )
        corpus = _placed(corpus, sightings) if is_transfer else _boxed(corpus, viewer, sightings)
        return fit_and_save(settings, corpus, Path(folder), keep=bool(workdir))


def _as_first_read(faces: list[AnnotatedFace], version: int) -> list[AnnotatedFace]:
    """Gives a resumed run the faces that it began with.

    Format 1 took only whole shapes, 2 no file's flags, and up to 5 labelme's points were not shifted.
    """
    if version == 1:
        faces = [face for face in faces if np.isfinite(face.points).all()] or faces
    if version <= 2:
        faces = [dataclasses.replace(face, covered=None) if face.from_file else face for face in faces]
    if version <= 5:
        faces = [face.unshifted() for face in faces]
    return faces


def _wrongly_labelled(
    viewer: Model, faces: list[AnnotatedFace], sample: list[Sighting], is_strict: bool
) -> set[int]:
    """Gives the `id`s of the faces to leave out. If the sample has more than a few, the rest are checked too."""
    mean_shape, sampled = np.asarray(viewer.mean_shape), {id(each.face) for each in sample}
    wrong = faces_to_leave_out(mean_shape, sample, is_strict)
    if len(wrong) > _FEW_SLIPS * len(sample) and (
        rest := [face for face in faces if id(face) not in sampled]
    ):
        sound = [each for each in sample if id(each.face) not in wrong]  # which the rest must agree with
        wrong |= faces_to_leave_out(mean_shape, sound + sight(viewer, rest), is_strict)
    return wrong


def _placed(corpus: Corpus, sightings: list[Sighting]) -> Corpus:
    """Puts a transfer's landmarks into its start's face units, and gives the faces its kind of box."""
    assert corpus.start is not None
    placement = place_labels(corpus.start, sightings)
    scheme = named_after(corpus.start, corpus.scheme, placement)
    return dataclasses.replace(
        corpus, scheme=scheme, mean_shape=placement.labels, boxes=BoxKind(by_box=True, fitted=True)
    )


def _boxed(corpus: Corpus, viewer: Model, sightings: list[Sighting]) -> Corpus:
    """Chooses the boxes of a run from scratch, or of one that goes on in its start's face units."""
    if (start := corpus.start) and corpus.scheme != start.scheme:
        raise InputError(
            "the start has other landmarks than the data; leave out the config, and it is transferred to them"
        )
    mean_shape = np.asarray(start.mean_shape) if start else None
    boxes = BoxKind()
    if sightings:
        detected = detections(sightings, np.asarray(viewer.mean_shape))
        boxes, mean_shape = choose_box_kind(corpus.faces, detected, mean_shape)
    return dataclasses.replace(corpus, mean_shape=mean_shape, boxes=boxes)
