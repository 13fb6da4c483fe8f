"""From a photo to its faces."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.core.errors import InputError, attempt, raise_first
from facealign_jax.data.boxes import check_box_in_image, checked_box
from facealign_jax.data.images import is_huge
from facealign_jax.data.stills import Photo, Still, as_image
from facealign_jax.data.threads import map_ahead
from facealign_jax.detector.detection import MIN_FACE
from facealign_jax.model.files import PathLike
from facealign_jax.model.prediction import Model
from facealign_jax.photos.cutouts import Cutout, Face, as_model, cut_out, predict_in_batches
from facealign_jax.photos.detectors import AnyDetector, HostDetector, find_faces, load_detector

Boxes = Iterable[ArrayLike]
# The error of a bad photo, or its faces with the errors of its bad boxes.
PhotoResult = list[Face | InputError] | InputError
Cut = list[Cutout | InputError] | InputError


def align(
    photo: Photo,
    model: Model | PathLike = "default",
    detector: AnyDetector = "default",
    *,
    boxes: Boxes | None = None,
    min_face: float = MIN_FACE,
    min_confidence: float | None = None,
) -> list[Face]:
    """The faces in a photo, or an empty list. Bad input raises `InputError`.

    Args:
        photo: A path, bytes, a binary file, a PIL image, or a grey or RGB(A) array.
        model: A loaded model, or what `load` takes.
        detector: `"default"`, `"yunet"`, a trained detector or its file, or the path of YuNet's ONNX file.
        boxes: The faces' boxes, in place of the detector's. Each gives a face, whatever its confidence.
        min_face: The smallest face to look for, as a share of the photo's long side.
        min_confidence: Drops the faces whose alignment has less confidence, however sure the detector is.
    """
    loaded, finder = as_model(model), load_detector(detector) if boxes is None else None
    cutouts = raise_first(_cut_faces(photo, boxes, loaded, finder, min_face))
    faces = [cutout.predict(loaded) for cutout in cutouts]
    return _confirmed(loaded, finder, min_confidence, cutouts, faces) if finder else faces


def align_many(
    photos: Iterable[Photo],
    model: Model | PathLike = "default",
    detector: AnyDetector = "default",
    *,
    boxes: Iterable[Boxes] | None = None,
    min_face: float = MIN_FACE,
    min_confidence: float | None = None,
) -> Iterator[list[Face] | InputError]:
    """`align` for each photo in turn, decoded in parallel and batched over all devices.

    `boxes` has a list for each photo. A bad photo yields its error, so that the rest are still done.
    """
    for faces in align_by_face(photos, as_model(model), detector, boxes, min_face, min_confidence):
        yield faces if isinstance(faces, InputError) else attempt(raise_first, faces)


def align_by_face(
    photos: Iterable[Photo],
    model: Model,
    detector: AnyDetector,
    boxes: Iterable[Boxes] | None,
    min_face: float,
    min_confidence: float | None,
) -> Iterator[PhotoResult]:
    """As `align_many`, but the error of a bad box takes the place of its face alone."""
    finder = load_detector(detector) if boxes is None else None
    jobs = ((photo, None) for photo in photos) if boxes is None else zip(photos, boxes, strict=True)

    def prepare(job: tuple[Photo, Boxes | None]) -> Cut | Callable[[], Cut]:
        """Cuts out a photo's faces on a thread, or leaves a huge file to the reader, who takes one at a time."""
        cut = functools.partial(attempt, _cut_faces, *job, model, finder, min_face)
        path = job[0].path if isinstance(job[0], Still) else job[0]
        return cut if isinstance(path, str | os.PathLike) and is_huge(Path(path)) else cut()

    by_photo, ahead = itertools.tee(each() if callable(each) else each for each in map_ahead(prepare, jobs))
    cutouts = (each for own in ahead if isinstance(own, list) for each in own if isinstance(each, Cutout))
    results = predict_in_batches(model, cutouts)
    for found in by_photo:
        if isinstance(found, InputError):
            yield found
            continue
        faces = [each.face(next(results)) if isinstance(each, Cutout) else each for each in found]
        if finder:
            faces = [*_confirmed(model, finder, min_confidence, raise_first(found), raise_first(faces))]
        yield faces


def _confirmed(
    model: Model, finder: HostDetector, least: float | None, cutouts: list[Cutout], faces: list[Face]
) -> list[Face]:
    """Keeps the detections that are faces by their scores and their alignments' confidences together."""
    scores = np.array([each.score for each in cutouts])
    confidences = np.array([each.confidence for each in faces])
    kept = finder.are_faces(model, scores, confidences) & (confidences >= (least or 0))
    return list(itertools.compress(faces, kept))


def _cut_faces(
    photo: Photo, boxes: Boxes | None, model: Model, finder: HostDetector | None, min_face: float
) -> list[Cutout | InputError]:
    if not 0 < min_face <= 1:
        raise InputError(f"the smallest face is a share of the photo's long side, up to 1, not {min_face}")
    image = as_image(photo, colour=boxes is None, true_hues=False)
    if finder:
        boxes, rolls, scores = map(np.asarray, find_faces(finder, image, min_face))
        if model.box_map:
            boxes = map(model.box_map, map(finder.as_built_in, boxes), rolls)
        return list(map(functools.partial(cut_out, image), boxes, rolls, scores))
    assert boxes is not None
    name = photo if isinstance(photo, str | os.PathLike | Still) else "the image"

    def cut(values: ArrayLike) -> Cutout:
        check_box_in_image(box := checked_box(values, name), image, name)
        return cut_out(image, box)

    return [attempt(cut, box) for box in boxes]
