"""What a trained model sees in the photos of labelled faces, and where the labels lie on the faces it finds."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import fitted_box, known_extent
from facealign_jax.core.geometry.matching import distances_between, find_mirror, from_the_front
from facealign_jax.core.geometry.schemes import Indices, Scheme
from facealign_jax.core.geometry.similarity import in_units_of
from facealign_jax.data.annotations import Annotation
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.data.stills import as_image
from facealign_jax.model.prediction import Model
from facealign_jax.photos.align import align
from facealign_jax.photos.cutouts import Face

Labelled = AnnotatedFace | Annotation

# In face units: how far the labels' middle may be from their face's.
_SAME_FACE = 0.8
_TRUSTED = 0.5
# A sample has up to so many faces of each data set. A set whose first few show no face is taken to have none.
_SAMPLED, _FIRST_FEW = 100, 8

# In face units: how far a point may be from the one whose name it takes.
_SAME_POINT = 0.035
# In face units: mirror pairs whose middle is further from the face's, as one eye's corners are, aren't twins.
_OFF_CENTRE = 0.08
# In face units: how far the points of a scheme file's pairs may be from their twins' reflections, on average.
_NO_TWINS = 0.16
_LARGEST_GROUP = 8


class Sighting(NamedTuple):
    """The faces that a model trusts in the photo of a labelled `face`.

    Attributes:
        size: The photo's width and height.
        detected: Those that the detector led to.
        guided: Those that the labels led to.
    """

    face: Labelled
    size: np.ndarray
    detected: list[Face]
    guided: list[Face]

    def nearest(self, mean_shape: np.ndarray, labels: np.ndarray) -> Face | None:
        """The face that is nearest to the labels, for its size."""
        return min(self.detected + self.guided, key=lambda own: _gap(mean_shape, own, labels), default=None)

    def labelled(self, mean_shape: np.ndarray) -> Face | None:
        """The face that its own labels lie on."""
        found = self.nearest(mean_shape, self.face.points)
        return found if found and _gap(mean_shape, found, self.face.points) < _SAME_FACE else None


def _gap(mean_shape: np.ndarray, found: Face, labels: np.ndarray) -> float:
    """How far the labels' middle is from the face's, in face units."""
    return float(np.linalg.norm(in_units_of(mean_shape, found.points, np.nanmedian(labels, axis=0))))


def sight(model: Model, faces: Iterable[Labelled]) -> list[Sighting]:
    """Aligns what the detector finds in each photo and, if the labels lie on none of that, the face's own box."""
    mean_shape, sightings = np.asarray(model.mean_shape), []
    for face in faces:
        image = as_image(face.still, true_hues=False)
        seen = Sighting(face, np.array(image.shape[1::-1]), _trusted(align(image, model)), [])
        box = known_extent(face.points) if face.box is None else face.box
        if not seen.labelled(mean_shape):
            with contextlib.suppress(InputError):  # the box may lie outside the photo
                seen = seen._replace(guided=_trusted(align(image, model, boxes=[box])))
        sightings.append(seen)
    return sightings


def sight_sample(model: Model, faces: Sequence[AnnotatedFace]) -> list[Sighting]:
    """Sights a fixed, random sample of each data set."""
    sightings: list[Sighting] = []
    for data_set in sorted({face.data_set for face in faces}):
        own = [face for face in faces if face.data_set == data_set]
        own = [own[index] for index in np.random.RandomState(0).permutation(len(own))]
        # A point that few faces have gets some of those.
        counts = np.cumsum([np.isfinite(face.points[:, 0]) for face in own], axis=0).clip(max=_FIRST_FEW)
        adds = np.diff(counts, axis=0, prepend=0).sum(1)
        own = [face for index, face in enumerate(own) if index < _SAMPLED or adds[index]]
        first = sight(model, own[:_FIRST_FEW])
        has_faces = any(each.detected or each.guided for each in first)
        sightings += first + (sight(model, own[_FIRST_FEW:]) if has_faces else [])
    return sightings


def _trusted(faces: list[Face]) -> list[Face]:
    return [face for face in faces if face.confidence > _TRUSTED]


class Placement(NamedTuple):
    """Some faces' labels, and the points that a model typically finds, in its face units and from the front."""

    shapes: np.ndarray
    found: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """Those of a typical face."""
        return np.nanmedian(self.shapes, axis=0)


def place_labels(model: Model, sightings: Sequence[Sighting]) -> Placement:
    """Lays the labels on the faces that the model found."""
    mean_shape = np.asarray(model.mean_shape)
    pairs = [(each.face.points, found) for each in sightings if (found := each.labelled(mean_shape))]
    if len(pairs) < len(sightings) / 4:
        raise InputError(
            f"the model finds a face at the labels of only {len(pairs)} of the {len(sightings)} that it tried; "
            "it needs photos that show whole faces of the kind that it knows, and labels in their pixels"
        )
    labels = np.stack([in_units_of(mean_shape, found.points, own) for own, found in pairs])
    shapes = np.stack([in_units_of(mean_shape, found.points, found.points) for _, found in pairs])
    if (unseen := np.isnan(labels[..., 0]).all(0)).any():
        cause = f"is missing in all the {len(pairs)} faces that the model looked at"
        raise InputError(f"point {unseen.argmax()} (from 0) {cause}")
    labels, shapes = from_the_front(mean_shape, labels, shapes)
    return Placement(labels, np.median(shapes, axis=0))


def with_face_boxes(faces: list[AnnotatedFace], typical: np.ndarray) -> list[AnnotatedFace]:
    """Gives each face the box of the whole face, by fitting the `typical` shape to its labels."""
    return [dataclasses.replace(face, box=fitted_box(typical, face.points)) for face in faces]


def named_after(model: Model, scheme: Scheme, placement: Placement) -> Scheme:
    """Fills in the pairs, eyes, nose and mouth that the scheme doesn't name, by where the model has its own."""
    typical, usual = placement.labels, placement.found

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
        mirror=_mirror(scheme.mirror, placement),
    )


def _mirror(stated: Indices, placement: Placement) -> Indices:
    """Checks the stated pairs against the face's own axis, or else finds those that the labels have."""
    typical = placement.labels - [placement.found[:, 0].mean(), 0]
    if not stated:
        return find_mirror(placement.shapes) if abs(typical[:, 0].mean()) < _OFF_CENTRE else ()
    misses = np.linalg.norm(typical[list(stated)] * [-1, 1] - typical, axis=1)
    if misses.mean() > _NO_TWINS:
        raise InputError(
            f"the scheme's mirror gives point {misses.argmax()} the twin {stated[misses.argmax()]}, which is "
            "not at its place on the other side of the face; correct the mirror, or leave it out"
        )
    return stated
