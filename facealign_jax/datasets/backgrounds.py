"""Face-free patches: OSRD's full occlusions, the texture of pasted occluders, and confidence's negatives."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facealign_jax.datasets.boxes import read_box_csv
from facealign_jax.errors import InputError
from facealign_jax.geometry.canvas import CANVAS_PX
from facealign_jax.media.images import image_files, read_image
from facealign_jax.media.windows import box_size


class Background(NamedTuple):
    """A photo, and the boxes of the faces to keep clear of."""

    path: Path
    faces: tuple[np.ndarray, ...] = ()


def find_backgrounds(data: list[Path], folders: list[Path]) -> list[Background]:
    """Lists the photos of the `folders` or, without any, of a folder named `backgrounds` in or beside the data."""
    if folders:
        return [photo for folder in folders for photo in _photos_in(folder)]
    parents = (parent for path in data for parent in (path, path.resolve().parent) if parent.is_dir())
    return next((_photos_in(place) for parent in parents if image_files(place := parent / "backgrounds")), [])


def pick_background(
    rng: np.random.Generator, image: np.ndarray, faces: list[np.ndarray], backgrounds: list[Background]
) -> np.ndarray:
    """Cuts a canvas from the photo, clear of the `faces`' boxes, else from a background, or makes one up."""
    patch = _clear_square(rng, image, faces, round(1.5 * box_size(faces[0])))
    if patch is None and backgrounds:
        other = backgrounds[rng.integers(len(backgrounds))]
        pixels = read_image(other.path)
        side = min(pixels.shape) * rng.uniform(0.7, 1)
        # Between faces there may be room only for a smaller square.
        squares = (
            _clear_square(rng, pixels, other.faces, max(1, round(side / n))) for n in (1, 1.5, 2, 3, 5)
        )
        patch = next((square for square in squares if square is not None), None)
    if patch is None:
        return dead_leaves(rng)
    method = cv2.INTER_AREA if len(patch) > CANVAS_PX / 2 else cv2.INTER_LINEAR
    return cv2.resize(patch, (CANVAS_PX, CANVAS_PX), interpolation=method)


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Draws overlapping grey ovals of all sizes, which have roughly the edge statistics of a photo."""
    canvas = np.full((CANVAS_PX, CANVAS_PX), 128, np.uint8)
    for radius in np.sort(np.minimum(4 / rng.uniform(1e-3, 1, rng.integers(10, 300)) ** 0.8, 90))[::-1]:
        axes = (2 * radius, 2 * radius * rng.uniform(0.2, 1))
        oval = (tuple(rng.uniform(0, CANVAS_PX, 2)), axes, rng.uniform(0, 180))
        cv2.ellipse(canvas, oval, (int(rng.integers(256)),), -1)
    return cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 2.5))


def _photos_in(folder: Path) -> list[Background]:
    """Lists the photos that the folder's `faces.csv` names, and the face-free ones in the folder itself."""
    faces = collections.defaultdict(
        list, {Path(os.path.normpath(path)): list[np.ndarray]() for path in image_files(folder)}
    )
    for row in read_box_csv(folder / "faces.csv") if (folder / "faces.csv").is_file() else ():
        faces[row.still.path].append(row.box)
    if not faces:
        raise InputError(f"{folder}: no background images")
    return [Background(path, tuple(boxes)) for path, boxes in faces.items()]


def _clear_square(
    rng: np.random.Generator, image: np.ndarray, faces: Sequence[np.ndarray], side: int
) -> np.ndarray | None:
    room = np.array(image.shape[1::-1]) - side
    if room.min() < 0:
        return None
    corners = rng.integers(0, room + 1, (64, 2))
    for box in faces:
        margin = 0.25 * box_size(box)
        corners = corners[((corners + side < box[:2] - margin) | (corners > box[2:] + margin)).any(1)]
    if not len(corners):
        return None
    left, top = corners[0]
    return image[top : top + side, left : left + side]
