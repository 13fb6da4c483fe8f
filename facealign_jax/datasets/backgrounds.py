"""Face-free patches: OSRD's full occlusions, the texture of pasted occluders, and confidence's negatives."""

from pathlib import Path

import cv2
import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.geometry.canvas import CANVAS_PX
from facealign_jax.media.images import image_files, read_image
from facealign_jax.media.windows import box_size


def background_files(data: list[Path], folder: Path | None) -> list[Path]:
    """Lists the images in `folder` or, without one, in a folder named `backgrounds` in or beside the data."""
    if folder is None:
        usual = (
            parent / "backgrounds"
            for path in data
            for parent in (path, path.resolve().parent)
            if parent.is_dir()
        )
        return next((files for place in usual if (files := image_files(place))), [])
    if not (files := image_files(folder)):
        raise InputError(f"{folder}: no background images")
    return files


def pick_background(
    rng: np.random.Generator, image: np.ndarray, faces: list[np.ndarray], backgrounds: list[Path]
) -> np.ndarray:
    """Cuts a canvas from the photo, clear of the `faces`' boxes, else from a background, or makes one up."""
    patch = _clear_square(rng, image, faces, round(1.5 * box_size(faces[0])))
    if patch is None and backgrounds:
        other = read_image(backgrounds[rng.integers(len(backgrounds))])
        patch = _clear_square(rng, other, [], max(1, round(min(other.shape) * rng.uniform(0.7, 1))))
    if patch is None:
        return dead_leaves(rng)
    return cv2.resize(patch, (CANVAS_PX, CANVAS_PX), interpolation=cv2.INTER_AREA)


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Draws overlapping grey ovals of all sizes, which have roughly the edge statistics of a photo."""
    canvas = np.full((CANVAS_PX, CANVAS_PX), 128, np.uint8)
    for radius in np.sort(np.minimum(4 / rng.uniform(1e-3, 1, rng.integers(10, 300)) ** 0.8, 90))[::-1]:
        axes = (2 * radius, 2 * radius * rng.uniform(0.2, 1))
        oval = (tuple(rng.uniform(0, CANVAS_PX, 2)), axes, rng.uniform(0, 180))
        cv2.ellipse(canvas, oval, (int(rng.integers(256)),), -1)
    return cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 2.5))


def _clear_square(
    rng: np.random.Generator, image: np.ndarray, faces: list[np.ndarray], side: int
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
