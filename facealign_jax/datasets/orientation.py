"""Annotations on a photo with an EXIF rotation. Some tools mark the stored pixels, and not what viewers show."""

import functools

import numpy as np

from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError, attempt
from facealign_jax.geometry.layouts import BUILT_IN, typical_shape
from facealign_jax.media.images import ORIENTATIONS, stored_geometry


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
    points = shapes @ [1, 1j]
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
