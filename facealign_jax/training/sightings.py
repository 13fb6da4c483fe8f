"""What a trained model sees in the photos of some labelled faces."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.face_boxes import extent, in_units_of
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError
from facealign_jax.media.stills import as_image
from facealign_jax.methods.model import Model
from facealign_jax.photos.align import align
from facealign_jax.photos.cutouts import Face

Labelled = AnnotatedFace | Annotation

# In face units: how far the labels' middle may be from their face's.
_SAME_FACE = 0.8
_TRUSTED = 0.5
# A sample has up to so many faces of each data set. A set whose first few show no face is taken to have none.
_SAMPLED, _FIRST_FEW = 100, 8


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
        box = extent(face.points) if face.box is None else face.box
        if not seen.labelled(mean_shape):
            with contextlib.suppress(InputError):  # the box may lie outside the photo
                seen = seen._replace(guided=_trusted(align(image, model, boxes=[box])))
        sightings.append(seen)
    return sightings


def sight_sample(model: Model, faces: Sequence[AnnotatedFace]) -> list[Sighting]:
    """Sights a fixed, random sample of each data set."""
    sightings: list[Sighting] = []
    for source in sorted({face.source for face in faces}):
        own = [face for face in faces if face.source == source]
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
