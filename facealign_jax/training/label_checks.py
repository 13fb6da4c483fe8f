"""Checking labels against the faces that a model finds in their photos.

Sound labels follow the face: each keeps its offset from some landmark of the model, its *anchor*. Those that
don't are read in other ways, as with y upward, and a reading under which they do is the cause.
"""

import collections
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import fitted_box
from facealign_jax.core.geometry.matching import Anchors, distances_between, find_anchors
from facealign_jax.core.geometry.similarity import as_complex, fit_known, in_units_of
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.data.stills import as_image
from facealign_jax.data.threads import map_ahead
from facealign_jax.model.prediction import Model
from facealign_jax.photos.cutouts import Cutout, cut_out, predict_in_batches
from facealign_jax.training.sightings import Labelled, Sighting, sight
from facealign_jax.transfer.fitting import fit_geometry, in_typical_distances, source_face

# It takes a photo's labels and its size to other labels.
Reading = Callable[[np.ndarray, np.ndarray], np.ndarray]

_READINGS: dict[str, Reading] = {
    "y runs upward": lambda points, size: points * [1, -1] + (size - 1) * [0, 1],
    "x and y are exchanged": lambda points, size: points[:, ::-1],
    "x runs from right to left, as in a mirrored photo": lambda points, size: (
        points * [-1, 1] + (size - 1) * [1, 0]
    ),
    "they are for the photo upside down": lambda points, size: size - 1 - points,
    "they are for the photo turned clockwise": lambda points, size: (
        points[:, ::-1] * [1, -1] + (size - 1) * [0, 1]
    ),
    "they are for the photo turned anticlockwise": lambda points, size: (
        points[:, ::-1] * [-1, 1] + (size - 1) * [1, 0]
    ),
}
# In face units: how far a point may stray from its usual place. One that is far from its anchor, as on the neck,
# may stray by this share of that distance more. None lies further than `_FURTHEST` from the face's landmarks.
_STRAY, _STRAY_BY_OFFSET, _FURTHEST = 0.2, 0.75, 1.25
# In shares of what a point may stray: sound labels stray by under `_SOUND` on average, and those that stray by
# more than `_UNRELATED` have nothing to do with their faces. Under `_LEAST`, differences are noise.
_SOUND, _UNRELATED, _LEAST = 0.2, 0.3, 0.01
# Another reading is believed if under it the labels stray only this share as much, or lie this share as far from
# their anchors. The latter needs some points, or it may be chance.
_STEADIER, _NEARER, _FEWEST_POINTS = 0.5, 0.33, 5
# In shares of what a point may stray: a reading explains one face if none of its points strays more.
_FITS = 0.75
# The logarithm of the least factor that is put down to resizing, and not to a way of placing the points.
_RESIZED = 0.125
# Up to this share of a data set's faces may have an explained fault, and twice that any fault.
_SLIP_SHARE = 0.1
# On hard faces, the model's own errors fault up to about this share of sound labels.
_FEW_SLIPS = 0.03
_SEEDS, _MOST_FITTED, _FEWEST_FACES, _NAMED = 12, 200, 3, 3

# Stiffer than a transfer's, so that the map can't bend to a mistake.
_RIDGE = 0.1

log = logging.getLogger(__name__)


class Fault(NamedTuple):
    """What is wrong with a face's labels. It is `explained` if another reading or order of them fits the face."""

    cause: str
    explained: bool = True


class _Seen(NamedTuple):
    """The `labels` of some faces, and the points that the model `found`, in each face's own face units."""

    labels: np.ndarray
    found: np.ndarray

    def pick(self, which: np.ndarray | list[int] | slice) -> "_Seen":
        return _Seen(self.labels[which], self.found[which])

    def strays(self, anchors: Anchors) -> np.ndarray:
        """How far each point is from its usual place, as a share of what it may be."""
        return np.linalg.norm(self.labels - anchors.on(self.found), axis=-1) / _leeway(anchors)

    def excess(self, anchors: Anchors) -> np.ndarray:
        """As `strays`, and over 1 too for a point that is far off the face in all photos alike."""
        distances = np.linalg.norm(self.labels[:, :, None] - self.found[:, None], axis=-1).min(2)
        return np.fmax(self.strays(anchors), distances / _FURTHEST)


def find_faults(mean_shape: np.ndarray, sightings: Sequence[Sighting]) -> dict[int, Fault]:
    """By its index, the fault of each face whose labels don't follow it. Photos that show no face have none."""
    judged = {index: each for index, each in enumerate(sightings) if each.detected or each.guided}
    if len(judged) < _FEWEST_FACES:
        return {}

    def read(reading: Reading, some: Sequence[Sighting]) -> _Seen:
        rows = []
        for each in some:
            labels = reading(each.face.points, each.size)
            face = each.nearest(mean_shape, labels)
            assert face is not None
            rows.append([in_units_of(mean_shape, face.points, own) for own in (labels, face.points)])
        return _Seen(*map(np.stack, zip(*rows, strict=True)))

    seen, some = read(lambda points, _: points, [*judged.values()]), [*judged.values()][:_MOST_FITTED]
    anchors = _consensus(fitted := seen.pick(slice(_MOST_FITTED)))
    readings = _READINGS | _rescaling(mean_shape, some, read)
    if cause := _better_reading(
        fitted, anchors, {cause: read(each, some) for cause, each in readings.items()}
    ):
        return dict.fromkeys(judged, Fault(cause))

    faults = {}
    for row, (index, sighting) in enumerate(judged.items()):
        if np.nanmax((face := seen.pick([row])).excess(anchors), initial=0) > 1:
            others = {cause: read(each, [sighting]) for cause, each in readings.items()}
            faults[index] = _fault_of(face, anchors, others)
    is_unrelated = np.ma.median(np.ma.masked_invalid(seen.strays(anchors)).mean(1)) > _UNRELATED
    # Among such labels, a few fit some reading by chance.
    if is_unrelated and sum(fault.explained for fault in faults.values()) < len(judged) / 4:
        return dict.fromkeys(judged, Fault("they don't follow the faces, and may be for other photos", False))
    return faults


def wrongly_labelled(
    viewer: Model, faces: list[AnnotatedFace], sample: list[Sighting], is_strict: bool
) -> set[int]:
    """Gives the `id`s of the faces to leave out. If the sample has more than a few, the rest are checked too."""
    mean_shape, sampled = np.asarray(viewer.mean_shape), {id(each.face) for each in sample}
    wrong = faces_to_leave_out(mean_shape, sample, is_strict)
    rest = [face for face in faces if id(face) not in sampled]
    if rest and len(wrong) > _FEW_SLIPS * len(sample):
        sound = [each for each in sample if id(each.face) not in wrong]  # which the rest must agree with
        wrong |= faces_to_leave_out(mean_shape, sound + sight(viewer, rest), is_strict)
    return wrong


def faces_to_leave_out(mean_shape: np.ndarray, sightings: Sequence[Sighting], is_strict: bool) -> set[int]:
    """Gives the `id`s of the few faces whose labels have a fault, and refuses a data set in which many have.

    Unless `is_strict`, only explained faults count, as the labels may be of something beside the face.
    """
    faults = find_faults(mean_shape, sightings)
    data_sets = [getattr(each.face, "data_set", 0) for each in sightings]
    for data_set, size in collections.Counter(data_sets).items():
        own = {index: fault for index, fault in faults.items() if data_sets[index] == data_set}
        if many := too_many(own, size, is_strict):
            cause = collections.Counter(fault.cause for fault in many.values()).most_common(1)[0][0]
            named = [sightings[index].face.where for index, fault in many.items() if fault.cause == cause]
            raise InputError(
                f"the labels of {len(many)} of the {size} faces that were checked are wrong: {cause}; "
                f"see {'; '.join(sorted(named)[:_NAMED])}; `facealign inspect` names them all"
            )
    left_out = {index: fault for index, fault in faults.items() if is_strict or fault.explained}
    for index, fault in left_out.items():
        log.warning("%s: the labels are wrong: %s; it is left out", sightings[index].face.where, fault.cause)
    return {id(sightings[index].face) for index in left_out}


def too_many(faults: dict[int, Fault], faces: int, is_strict: bool) -> dict[int, Fault]:
    """The faults, if among so many faces they are more than slips and the model's own errors account for."""
    explained = {index: fault for index, fault in faults.items() if fault.explained}
    if is_strict and len(faults) > max(2, 2 * _SLIP_SHARE * faces):
        return faults
    return explained if len(explained) > max(1, _SLIP_SHARE * faces) else {}


def _leeway(anchors: Anchors) -> np.ndarray:
    return _STRAY + _STRAY_BY_OFFSET * np.minimum(np.linalg.norm(anchors.offsets, axis=1), _FURTHEST / 2)


def _consensus(seen: _Seen) -> Anchors:
    """Tries the anchors of single faces, and fits those of the largest group that agrees with one."""
    seeds = np.argsort(np.isnan(seen.labels).sum((1, 2)), kind="stable")[:_SEEDS]
    worst = [np.nan_to_num(seen.strays(find_anchors(*seen.pick([seed])))).max(1) for seed in seeds]
    agreeing = min(worst, key=lambda each: np.minimum(each, 1).sum()) < 1
    return find_anchors(*seen.pick(agreeing))


def _better_reading(seen: _Seen, anchors: Anchors, others: dict[str, _Seen]) -> str:
    """Names the reading under which nearly all the faces' labels fit much better than as they are, if any."""

    def measures(own: _Seen, anchors: Anchors, quantile: float) -> tuple[float, float]:
        distances = np.linalg.norm(own.labels - anchors.on(own.found), axis=-1) / _STRAY
        offset = np.nanmedian(np.linalg.norm(anchors.offsets, axis=1)) / _STRAY
        by_face = np.ma.median(np.ma.masked_invalid(distances), axis=1).filled(np.inf)
        return np.quantile(by_face, quantile) + _LEAST, offset + _LEAST

    (stray, offset), better = measures(seen, anchors, 0.5), {}
    for cause, other in others.items():
        fitted = _consensus(other)
        (most, own_offset), (typical, _) = measures(other, fitted, 0.75), measures(other, fitted, 0.5)
        has_enough = seen.labels.shape[1] >= _FEWEST_POINTS
        is_nearer = has_enough and own_offset < _NEARER * offset and typical < stray + _LEAST
        if typical < _SOUND and (most < _STEADIER * stray or is_nearer):
            better[cause] = typical + own_offset
    return min(better, key=better.__getitem__, default="")


def _rescaling(
    mean_shape: np.ndarray,
    sightings: Sequence[Sighting],
    read: Callable[[Reading, Sequence[Sighting]], _Seen],
) -> dict[str, Reading]:
    """The reading for labels that were made on larger or smaller copies of the photos, if they may have been."""

    def scaled(factor: float) -> Reading:
        return lambda points, _: (points + 0.5) * factor - 0.5

    def offset(factor: float) -> float:
        seen = read(scaled(factor), sightings[:_SEEDS])
        return float(np.nanmedian([distances_between(*pair).min(1) for pair in zip(*seen, strict=True)]))

    found = np.linalg.norm([(each.detected + each.guided)[0].points.mean(0) for each in sightings], axis=1)
    labelled = np.linalg.norm([np.nanmean(each.face.points, 0) for each in sightings], axis=1)
    factor = min(np.median(found / labelled) * np.geomspace(0.85, 1.18, 25), key=offset)
    cause = f"they are for photos of {1 / factor:.2g} times the size"
    return {cause: scaled(factor)} if abs(np.log(factor)) > _RESIZED else {}


def _fault_of(face: _Seen, anchors: Anchors, others: dict[str, _Seen]) -> Fault:
    """Says why one face's labels stray: by one of its `others` readings, by the points' order, or by a point."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and `predict` has no use for it

    (labels,), (strays,), (expected,) = face.labels, face.strays(anchors), anchors.on(face.found)
    known = np.isfinite(strays)
    costs = np.nan_to_num(distances_between(labels[known], expected) / _leeway(anchors), nan=1)
    rows, places = linear_sum_assignment(costs**2)
    fits = {cause: np.nanmax(other.strays(anchors)) for cause, other in others.items()}
    reading = min(fits, key=fits.__getitem__)
    moves = (expected[places] - expected[known])[strays[known] > 1]
    is_reordered = len(moves) and costs[rows, places].max() < _FITS
    # This comes first, as it looks much like a mirrored photo.
    if is_reordered and np.all(np.abs(moves[:, 1]) < np.abs(moves[:, 0]) / 2):
        return Fault("left and right are exchanged, compared with the other faces")
    if fits[reading] < _FITS:
        return Fault(reading)
    if is_reordered:
        return Fault("the points are in another order than the other faces'")
    excess = face.excess(anchors)[0]
    if np.mean(excess[known] > 1) > 0.5:
        return Fault("they lie on no face that the model finds", explained=False)
    return Fault(f"point {np.nanargmax(excess)} (from 0) is far from its place on the face", explained=False)


class Suspect(NamedTuple):
    """A face, its disagreement over the median face's, its worst point, and how far off that is in pixels."""

    face: Labelled
    disagreement: float
    point: int
    pixels: float


def rank_by_disagreement(model: Model, faces: list[Labelled], typical: np.ndarray) -> list[Suspect]:
    """Maps the model's points to the labels as a transfer does, and ranks the faces by what is left.

    `typical` is the labels' usual shape in the model's face units.
    """
    mean_shape = np.asarray(model.mean_shape)

    def cut(face: Labelled) -> Cutout:
        roll = np.angle(fit_known(as_complex(typical), as_complex(face.points))[0], deg=True)
        return cut_out(as_image(face.still, colour=False), fitted_box(typical, face.points), float(roll))

    cutouts, ahead = itertools.tee(map_ahead(cut, faces))
    results = zip(cutouts, predict_in_batches(model, ahead), strict=False)
    found = [cutout.face(result).points for cutout, result in results]
    sources = np.stack([in_units_of(mean_shape, own, own) for own in found])
    labels = np.stack([in_units_of(mean_shape, own, f.points) for own, f in zip(found, faces, strict=True)])
    face_3d, sides = source_face(mean_shape, model.mean_face_3d), np.ones(len(faces))
    residuals = fit_geometry(face_3d, typical, sources, labels, sides, _RIDGE / len(faces)).residuals
    # The fourth power lets one point that is far off count beside many that are a little off.
    surprises = in_typical_distances(residuals)
    totals, worst = np.nanmean(surprises**4, axis=1) ** 0.25, np.nanargmax(surprises, axis=1)
    sizes = np.abs(fit_known(as_complex(mean_shape), as_complex(np.stack(found)))[0])
    pixels = sizes * np.linalg.norm(residuals[np.arange(len(faces)), worst], axis=1)
    suspects = map(Suspect, faces, totals / max(np.median(totals), 1e-3), worst, pixels)
    return sorted(suspects, key=lambda suspect: -suspect.disagreement)
