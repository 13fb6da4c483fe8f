"""From a photo to its faces."""

import itertools
import os
from collections.abc import Iterable, Iterator

from jaxtyping import ArrayLike

from facealign_jax.datasets.boxes import check_box_in_image, checked_box
from facealign_jax.errors import InputError, attempt, raise_first
from facealign_jax.media.stills import Photo, Still, as_image
from facealign_jax.methods.model import Model
from facealign_jax.photos.cutouts import Cutout, Face, PathLike, as_model, cut_out, predict_in_batches
from facealign_jax.photos.detectors import MIN_FACE, load_detector
from facealign_jax.threads import map_ahead

Boxes = Iterable[ArrayLike]
# The error of a bad photo, or its faces with the errors of its bad boxes.
PhotoResult = list[Face | InputError] | InputError


def align(
    photo: Photo,
    model: Model | PathLike = "default",
    detector: PathLike = "yunet",
    *,
    boxes: Boxes | None = None,
    min_face: float = MIN_FACE,
    min_confidence: float | None = None,
) -> list[Face]:
    """The faces in a photo, or an empty list. Bad input raises `InputError`.

    Args:
        photo: A path, bytes, a binary file, a PIL image, or a grey or RGB(A) array.
        model: A loaded model, or what `load` takes.
        detector: `"yunet"`, `"haar"`, or the path of YuNet's ONNX file.
        boxes: The faces' boxes, in place of the detector's. Each gives a face, whatever its confidence.
        min_face: The smallest face to look for, as a share of the photo's long side.
        min_confidence: Detections whose alignment has less confidence are dropped. The default is the detector's.
    """
    loaded = as_model(model)
    faces = (cutout.predict(loaded) for cutout in raise_first(_cut_faces(photo, boxes, detector, min_face)))
    return list(faces) if boxes is not None else _confident(faces, detector, min_confidence)


def align_many(
    photos: Iterable[Photo],
    model: Model | PathLike = "default",
    detector: PathLike = "yunet",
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
    detector: PathLike,
    boxes: Iterable[Boxes] | None,
    min_face: float,
    min_confidence: float | None,
) -> Iterator[PhotoResult]:
    """As `align_many`, but the error of a bad box takes the place of its face alone."""
    if boxes is None:
        load_detector(os.fspath(detector))  # once, and not in each thread or as each photo's error

    jobs = ((photo, None) for photo in photos) if boxes is None else zip(photos, boxes, strict=True)
    by_photo, ahead = itertools.tee(
        map_ahead(lambda job: attempt(_cut_faces, *job, detector, min_face), jobs)
    )
    cutouts = (
        each for found in ahead if isinstance(found, list) for each in found if isinstance(each, Cutout)
    )
    results = predict_in_batches(model, cutouts)
    for found in by_photo:
        if isinstance(found, InputError):
            yield found
            continue
        faces = [each.face(next(results)) if isinstance(each, Cutout) else each for each in found]
        yield faces if boxes is not None else [*_confident(raise_first(faces), detector, min_confidence)]


def _confident(faces: Iterable[Face], detector: PathLike, least: float | None) -> list[Face]:
    least = load_detector(os.fspath(detector)).MIN_CONFIDENCE if least is None else least
    return [face for face in faces if face.confidence >= least]


def _cut_faces(
    photo: Photo, boxes: Boxes | None, detector: PathLike, min_face: float
) -> list[Cutout | InputError]:
    if not 0 < min_face <= 1:
        raise InputError(f"the smallest face is a share of the photo's long side, up to 1, not {min_face}")
    image = as_image(photo, colour=boxes is None)
    if boxes is None:
        return [cut_out(image, box) for box in load_detector(os.fspath(detector))(image, min_face)]
    name = photo if isinstance(photo, str | os.PathLike | Still) else "the image"

    def cut(values: ArrayLike) -> Cutout:
        check_box_in_image(box := checked_box(values, name), image, name)
        return cut_out(image, box)

    return [attempt(cut, box) for box in boxes]
