"""Head poses, from a data set's `pose.csv`: `image,yaw,pitch,roll` in degrees, and optionally `view`."""

import collections
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.datasets.tables import read_columns, read_table
from facealign_jax.errors import InputError, attempt

VIEWS = ("frontal", "half", "profile")
_ANGLES = ("yaw", "pitch", "roll")

log = logging.getLogger(__name__)


class PoseLabel(NamedTuple):
    angles: np.ndarray | None = None
    view: str = ""


def find_poses(root: Path, faces: list[Annotation]) -> list[PoseLabel]:
    """Gives each face its image's row. A row can't say which face it means, so group photos get none."""
    if not (path := root / "pose.csv").is_file():
        return [PoseLabel()] * len(faces)
    if isinstance(columns := attempt(read_columns, path), InputError) or not set(_ANGLES) <= set(columns):
        log.warning("%s is left out, as it lacks the columns image, yaw, pitch and roll", path)
        return [PoseLabel()] * len(faces)
    table, labels = read_table(path), collections.defaultdict(list)
    for row in table.rows:
        angles = np.array(table.numbers(row, _ANGLES))
        if np.any(np.abs(angles) > 360):
            raise InputError(f"{row.where}: yaw, pitch and roll must be degrees, not {angles.tolist()}")
        view = table.texts(row, ["view"])[0].lower() if table.has("view") else ""
        label = PoseLabel(angles if np.isfinite(angles).all() else None, view if view in VIEWS else "")
        labels[(root / table.image_name(row)).resolve()].append(label)
    images = [face.still.path.resolve() for face in faces]
    if labels and not any(image.exists() for image in labels):
        raise InputError(f"{path}: none of its images exists; their paths must be relative to it")
    counts = collections.Counter(images)
    return [labels[image][0] if len(labels[image]) == counts[image] == 1 else PoseLabel() for image in images]
