"""Where a user's landmarks lie on the face that a trained model knows, and what that tells about them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.face_boxes import extent, fitted_box, in_units_of
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.datasets.missing import fill_missing
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError
from facealign_jax.geometry.schemes import Indices, Scheme
from facealign_jax.geometry.symmetry import distances_between
from facealign_jax.methods.model import Model
from facealign_jax.photos.align import align

_TRIED_FACES = 12
# In face units: how far the labels' middle may be from their face's, and a point from the one whose name it takes.
_SAME_FACE, _SAME_POINT = 0.8, 0.035
# In face units: mirror pairs whose middle is further from the face's, as one eye's corners are, aren't twins.
_OFF_CENTRE = 0.08
_LARGEST_GROUP = 8


class Placement(NamedTuple):
    """The `labels` of a face, or of a typical one, and the points that the model `found`, in its face units."""

    labels: np.ndarray
    found: np.ndarray


def place_labels(model: Model, faces: Sequence[AnnotatedFace | Annotation]) -> Placement:
    """Aligns a few faces from their boxes or, where those don't hold the whole face, from the detector's."""
    shapes, mean_shape = fill_missing(np.stack([face.points for face in faces])), np.asarray(model.mean_shape)
    tried = np.unique(np.linspace(0, len(faces) - 1, _TRIED_FACES, dtype=int))

    boxes = [extent(face.points) if face.box is None else face.box for face in faces]

    def place(index: int, given: list[np.ndarray] | None) -> list[Placement]:
        placed = [
            Placement(*(in_units_of(mean_shape, face.points, own) for own in (shapes[index], face.points)))
            for face in align(faces[index].still, model, boxes=given)
            if face.confidence > 0.5
        ]
        gaps = [np.linalg.norm(each.labels.mean(0)) for each in placed]
        return [placed[np.argmin(gaps)]] if min(gaps, default=np.inf) < _SAME_FACE else []

    placed = [shape for index in tried for shape in place(index, [boxes[index]])]
    if len(placed) < 0.75 * len(tried):
        placed = max(placed, [shape for index in tried for shape in place(index, None)], key=len)
    if len(placed) < len(tried) / 4:
        raise InputError(
            f"the model finds a face at the labels of only {len(placed)} of the {len(tried)} that it tried; "
            "it needs photos that show whole faces of the kind that it knows"
        )
    return Placement(*(np.median(shapes, axis=0) for shapes in zip(*placed, strict=True)))


def with_face_boxes(faces: list[AnnotatedFace], typical: np.ndarray) -> list[AnnotatedFace]:
    """Gives each face the box of the whole face, by fitting the `typical` shape to its labels."""
    return [dataclasses.replace(face, box=fitted_box(typical, face.points)) for face in faces]


def named_after(model: Model, scheme: Scheme, placement: Placement) -> Scheme:
    """Fills in the eyes, nose and mouth that the scheme doesn't name, by where the model has its own."""
    typical, usual = placement

    def nearest(own: Indices, most: int) -> Indices:
        """Finds the fewest points whose mean is at the mean of the model's points."""
        place = usual[list(own)].mean(0, keepdims=True)
        order = distances_between(place, typical)[0].argsort()[:most]
        means = typical[order].cumsum(0) / np.arange(1, len(order) + 1)[:, None]
        (fitting,) = np.nonzero(distances_between(place, means)[0] < _SAME_POINT)
        return tuple(order[: fitting[0] + 1].tolist()) if len(fitting) else ()

    def corners(own: Indices) -> Indices:
        found = sum((nearest((point,), 1) for point in own), ())
        return found if len(set(found)) == 2 else ()

    known = model.scheme
    eyes = tuple(nearest(eye, _LARGEST_GROUP) for eye in known.eyes)
    return dataclasses.replace(
        scheme,
        eyes=scheme.eyes or (eyes if all(eyes) else ()),
        eye_corners=scheme.eye_corners or corners(known.eye_corners),
        nose_tip=scheme.nose_tip or (known.nose_tip and nearest(known.nose_tip, _LARGEST_GROUP)),
        mouth_corners=scheme.mouth_corners or corners(known.mouth_corners),
        mirror=scheme.mirror if abs(typical[:, 0].mean() - usual[:, 0].mean()) < _OFF_CENTRE else (),
    )
