"""Screening annotations by their shapes: those made before an EXIF rotation, and those far from all others."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.geometry.schemes import BUILT_IN, typical_shape
from facealign_jax.core.geometry.similarity import as_complex, fit_known
from facealign_jax.data.annotations import Annotation
from facealign_jax.data.images import ORIENTATIONS, stored_geometry

# In face sizes, at a shape's worst point. No face of 300-W is this far from the others.
_FAR = 0.5
# A shape must be far from all but this share of the others, so that a repeated slip doesn't hide itself.
_ALIKE_SHARE = 0.03
_MOST_COMPARED = 1000
_TRIED_PAIRS, _TRIMMED_SHARE = 12, 0.1


def as_viewers_show(annotations: list[Annotation]) -> list[Annotation | InputError]:
    """Turns those that were made on the stored pixels, and refuses those made on an image of another size.

    A stated image size tells which they are. Without one, they are the faces that the turn makes upright.
    """
    shapes = np.stack([annotation.points for annotation in annotations])
    upright = typical_shape(shapes)
    if scheme := BUILT_IN.get(shapes.shape[1]):
        eyes_up = -1j * np.mean([upright[list(eye)].mean() for eye in scheme.eyes]).conj()
        if abs(np.angle(eyes_up)) > 1 and _stored_as(annotations[len(annotations) // 2])[0] != 1:
            upright = upright * eyes_up  # most of the set is sideways
    points = as_complex(shapes)
    rolls = np.nansum((points - np.nanmean(points, axis=1, keepdims=True)) * upright.conj(), axis=1)
    return list(map(functools.partial(attempt, _turned), annotations, np.angle(rolls)))


def _turned(annotation: Annotation, roll: float) -> Annotation:
    if annotation.image_size is None and abs(roll) < np.pi / 4:
        return annotation  # without opening the photo
    orientation, size = _stored_as(annotation)
    if size is None:
        return annotation
    (mirrored, turns), (width, height) = ORIENTATIONS[orientation], size
    shown = (height, width) if turns % 2 else size
    if annotation.image_size not in (None, size, shown):
        stated = "{:g} x {:g}".format(*annotation.image_size or ())
        raise InputError(
            f"{annotation.where}: is for an image of {stated}, but {annotation.still} is {shown[0]} x {shown[1]}; "
            "use the original image, or correct the list's size and points"
        )
    if annotation.image_size and size != shown:
        on_stored_pixels = annotation.image_size == size
    else:
        on_stored_pixels = not mirrored and bool(np.cos(roll + turns * np.pi / 2) > np.cos(np.pi / 4))
    if not (turns and on_stored_pixels):
        return annotation
    if mirrored:
        raise InputError(f"{annotation.where}: marks the stored pixels of a photo that viewers mirror")

    def turn(points: np.ndarray) -> np.ndarray:
        for step in range(turns):
            points = np.stack([(height, width)[step % 2] - 1 - points[:, 1], points[:, 0]], axis=1)
        return points

    box = None if annotation.box is None else np.sort(turn(annotation.box.reshape(2, 2)), axis=0).ravel()
    return annotation._replace(points=turn(annotation.points), box=box)


def _stored_as(annotation: Annotation) -> tuple[int, tuple[int, int] | None]:
    geometry = attempt(stored_geometry, annotation.still.path)
    return (1, None) if isinstance(geometry, InputError) else geometry  # decoding it will say why


def find_outliers(shapes: np.ndarray, places: Sequence[str]) -> dict[int, InputError]:
    """By its index, an error for each shape that is far from all others. `places` begin the messages."""
    if len(shapes) < 4:
        return {}
    typical = typical_shape(shapes)
    aligned = np.stack([_aligned(shape, typical) for shape in as_complex(shapes)])
    offsets = np.nan_to_num(np.abs(aligned - typical))
    others = aligned[:: -(-len(aligned) // _MOST_COMPARED)]
    outliers = {}
    for index in np.flatnonzero(offsets.max(1) > _FAR).tolist():
        point = offsets[index].argmax()
        peers = others[np.isfinite(others[:, point])]
        distances = np.sort(np.nan_to_num(np.abs(peers - aligned[index])).max(1))
        if len(peers) > 2 and distances[1 + round(_ALIKE_SHARE * len(peers))] > _FAR:
            outliers[index] = InputError(
                f"{places[index]}: the shape is far from all others: point {point} (from 0), near "
                f"({shapes[index, point, 0]:.0f}, {shapes[index, point, 1]:.0f}), "
                f"is {offsets[index, point]:.1f} face sizes from its usual place"
            )
    return outliers


def _aligned(shape: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The shape, as `x + iy`, moved onto the typical one by least trimmed squares, which ignores slips."""
    known = np.isfinite(shape)
    points, targets, count = shape[known], typical[known], known.sum()
    # Each of a few pairs of points fixes a similarity. The best of those tells which points are sound.
    first = np.unique(np.linspace(0, count - 1, _TRIED_PAIRS, dtype=int))[:, None]
    second = (first + count // 2) % count
    factors = (points[first] - points[second]) / (targets[first] - targets[second] + 1e-9)
    residuals = np.abs((points - points[first]) / (factors + 1e-9) - (targets - targets[first]))
    order = np.argsort(residuals, axis=1)[:, : max(3, count - math.ceil(_TRIMMED_SHARE * count))]
    sound = order[np.take_along_axis(residuals, order, 1).sum(1).argmin()]
    factor, shift = fit_known(targets[sound], points[sound])
    return (shape - shift) / (factor + 1e-9)
