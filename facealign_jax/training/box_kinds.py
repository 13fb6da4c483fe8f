"""Making a model from scratch work in the detector's boxes, whatever kind its training faces have."""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from facealign_jax.core.geometry.boxes import (
    BoxMap,
    box_size,
    fills_its_box,
    fitted_box,
    is_extent,
    known_extent,
)
from facealign_jax.core.geometry.missing import fill_missing
from facealign_jax.core.geometry.similarity import as_complex, generalised_procrustes
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.training.sightings import Sighting

# Faces, each with a box and the roll in degrees that goes with that.
Detected = Sequence[tuple[AnnotatedFace, np.ndarray, float]]

# In box sizes: boxes that are shifted or sized by less than the first are of one kind.
_SAME_KIND, _FAR_OFF = 0.1, 0.3
# Boxes of more than so many times the points' extent reach past a patch that is cut around the points.
_ROOMY = 1.6
# In face units: points that stay this near the face's middle can be learnt in the whole face's box.
_INSIDE = 0.6
_FEWEST_FACES, _MOST_MEASURED = 3, 1000

log = logging.getLogger(__name__)


class BoxKind(NamedTuple):
    """How a run deals with its boxes. By default they are like the detector's, and about the points' extent.

    Attributes:
        by_box: Whether a face is cut out and scaled by its box, of which the points fill only a part.
        fitted: Whether each face gets the box that fits the mean shape to its labels, in place of its own.
        box_map: Takes the detector's box to one like the data's.
        jitter: The least `augment.box_jitter` that covers how the detector's boxes then differ from the run's.
    """

    by_box: bool = False
    fitted: bool = False
    box_map: BoxMap | None = None
    jitter: float = 0.0


def choose_box_kind(
    faces: Sequence[AnnotatedFace], detected: Detected, mean_shape: np.ndarray | None
) -> tuple[BoxKind, np.ndarray | None]:
    """Compares the faces' boxes with their points, and with the detector's for those that it `detected`.

    It gives the run's mean shape too, if that is settled: the given one, or the points in a larger box.
    """
    has_boxes = np.mean([is_extent(face.box, face.points) for face in faces]) < 0.5
    if mean_shape is None and has_boxes:
        if np.median([box_size(face.box) / box_size(known_extent(face.points)) for face in faces]) > _ROOMY:
            some = faces[:: math.ceil(len(faces) / _MOST_MEASURED)]
            mean_shape = _in_boxes([(face, face.box, 0.0) for face in some])
    elif mean_shape is None and _differ(detected) and np.abs(shape := _in_boxes(detected)).max() < _INSIDE:
        log.info("the faces have no boxes, so each gets its whole face's, as a detector gives it")
        mean_shape = shape

    kind = BoxKind(by_box=mean_shape is not None and not fills_its_box(mean_shape))
    if mean_shape is not None and kind.by_box and not has_boxes:
        kind = kind._replace(fitted=True)
        detected = [
            (dataclasses.replace(face, box=fitted_box(mean_shape, face.points)), box, roll)
            for face, box, roll in detected
        ]
    if not (kind.fitted and detected) and not _differ(detected):
        return kind, mean_shape
    rows = np.array([_relative(face.box, box, roll) for face, box, roll in detected])
    right, down, growth = middle = np.median(rows, axis=0)
    # Such boxes follow the points more closely than a detector can. A stray detection counts only so much.
    if kind.fitted or growth < -_SAME_KIND:
        jitter = np.sqrt(np.minimum((rows - middle)[:, :2] ** 2, _FAR_OFF**2).mean()) / np.exp(growth)
        kind = kind._replace(jitter=round(jitter.item(), 2))
    if _differ(detected):
        kind = kind._replace(box_map=BoxMap(*np.round([right, down, np.exp(growth)], 2).tolist()))
        log.info("the boxes are %.2f times a detector's, whose boxes the model will convert", np.exp(growth))
    return kind, mean_shape


def detections(sightings: Sequence[Sighting], mean_shape: np.ndarray) -> Detected:
    """Gives the sighted faces that the detector found, or none if those are a minority."""
    detected = [
        (each.face, found.box, float(found.pose[2]))
        for each in sightings
        if isinstance(each.face, AnnotatedFace) and (found := each._replace(guided=[]).labelled(mean_shape))
    ]
    return detected if len(detected) >= max(_FEWEST_FACES, len(sightings) / 2) else []


def _differ(detected: Detected) -> bool:
    """Whether there are detections, and no data set's boxes are of their kind."""
    by_set = collections.defaultdict(list)
    for face, box, roll in detected:
        by_set[face.data_set].append(_relative(face.box, box, roll))
    usual = (np.abs(np.median(rows, axis=0)).max() for rows in by_set.values())
    return min(usual, default=0) > _SAME_KIND


def _relative(box: np.ndarray, other: np.ndarray, roll: float) -> np.ndarray:
    """The box's shift from the other on the upright face, in that one's sizes, and the logarithm of its growth."""
    shift = as_complex(box[:2] + box[2:] - other[:2] - other[2:]) / 2 / box_size(other)
    shift *= np.exp(-1j * np.radians(roll))
    return np.array([shift.real, shift.imag, np.log(box_size(box) / box_size(other))])


def _in_boxes(boxed: Detected) -> np.ndarray:
    """The labels' mean shape, at its usual place and size in a box of side 1 around 0."""
    shapes = fill_missing(np.stack([face.points for face, _, _ in boxed]))
    shape = np.asarray(generalised_procrustes(jnp.asarray(shapes, jnp.float32))[0], float)
    rows = [_relative(fitted_box(shape, face.points), box, roll) for face, box, roll in boxed]
    right, down, growth = np.median(rows, axis=0)
    return (np.exp(growth) * shape + [right, down]).round(3)
