"""Annotations on a photo with an EXIF rotation. Some tools mark the stored pixels, and not what viewers show."""

import numpy as np
from PIL import ExifTags, Image

from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.geometry.layouts import BUILT_IN, typical_shape

# The clockwise quarter turns that a viewer makes for each EXIF orientation that is a pure rotation.
_QUARTER_TURNS = {6: 1, 3: 2, 8: 3}


def as_viewers_show(annotations: list[Annotation]) -> list[Annotation]:
    """Turns those that were made on the stored pixels.

    A stated image size tells which they are. Without one, they are the faces that the turn makes upright.
    """
    shapes = np.stack([annotation.points for annotation in annotations])
    upright = typical_shape(shapes)
    if scheme := BUILT_IN.get(shapes.shape[1]):
        eyes_up = -1j / np.mean([upright[list(eye)].mean() for eye in scheme.eyes])
        if abs(np.angle(eyes_up)) > 1 and not _is_plain(annotations[len(annotations) // 2]):
            upright = upright * eyes_up  # most of the set is sideways
    points = shapes @ [1, 1j]
    rolls = np.nansum((points - np.nanmean(points, axis=1, keepdims=True)) * upright.conj(), axis=1)
    return [_turned(annotation, np.angle(roll)) for annotation, roll in zip(annotations, rolls, strict=True)]


def _turned(annotation: Annotation, roll: float) -> Annotation:
    if annotation.image_size is None and abs(roll) < np.pi / 4:
        return annotation  # without opening the photo
    turns, (width, height) = _stored_as(annotation)
    if turns % 2 and annotation.image_size and width != height:
        on_stored_pixels = annotation.image_size == (width, height)
    else:
        on_stored_pixels = np.cos(roll + turns * np.pi / 2) > np.cos(np.pi / 4)
    if not (turns and on_stored_pixels):
        return annotation

    def turn(points: np.ndarray) -> np.ndarray:
        for step in range(turns):
            points = np.stack([(height, width)[step % 2] - 1 - points[:, 1], points[:, 0]], axis=1)
        return points

    box = None if annotation.box is None else np.sort(turn(annotation.box.reshape(2, 2)), axis=0).ravel()
    return annotation._replace(points=turn(annotation.points), box=box)


def _is_plain(annotation: Annotation) -> bool:
    return _stored_as(annotation)[0] == 0


def _stored_as(annotation: Annotation) -> tuple[int, tuple[int, int]]:
    try:
        with Image.open(annotation.image) as image:
            return _QUARTER_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0), image.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):  # decoding it will say why
        return 0, (0, 0)
