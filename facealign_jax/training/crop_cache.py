"""The crop cache: each training face is decoded and cut out once, and then read back a batch at a time.

Each gets a face-free *background* too, for OSRD's set Y, pasted occluders and the confidence's negatives.
"""

import collections
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import box_size, known_extent
from facealign_jax.core.geometry.canvas import CANVAS_PX
from facealign_jax.core.geometry.crops import image_bounds
from facealign_jax.data.boxes import check_box_in_image, read_box_csv
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.data.images import image_files, read_image
from facealign_jax.data.pixels import Window, cut_window
from facealign_jax.data.stills import Still
from facealign_jax.data.threads import map_ahead

PATCH_PX = 256
FACE_PX = 120
# Raise it when `_entry` changes, so that no old cache is taken for a new one.
_REVISION = 3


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
        sides = (max(1, round(side / shrink)) for shrink in (1, 1.5, 2, 3, 5))
        squares = (_clear_square(rng, pixels, other.faces, own) for own in sides)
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
    images = {Path(os.path.normpath(path)): list[np.ndarray]() for path in image_files(folder)}
    faces = collections.defaultdict(list, images)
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


class CropCache:
    """One fixed-size entry a face, in a file that is named after everything that went into it."""

    def __init__(
        self,
        folder: Path,
        faces: list[AnnotatedFace],
        everyone: list[AnnotatedFace],
        backgrounds: list[Background],
        by_box: bool = False,
    ) -> None:
        """Builds the file for `faces` unless it exists. `everyone` tells where their photos have other faces.

        A face is cut out around its points or, with `by_box`, around its box.
        """
        points = ("f4", (len(everyone[0].points), 2))
        pictures = [("patch", "u1", (PATCH_PX, PATCH_PX)), ("background", "u1", (CANVAS_PX, CANVAS_PX))]
        self._layout = np.dtype([*pictures, ("points", *points), ("box", "f4", (4,)), ("bounds", "f4", (4,))])
        self._backgrounds, self._by_box = backgrounds, by_box
        self._boxes_by_photo = collections.defaultdict(list)
        for face in everyone:
            self._boxes_by_photo[face.photo].append(known_extent(face.points))
        self.path = folder / f"{self._fingerprint(faces, everyone)}.crops"
        if not self.path.exists() or self.path.stat().st_size != len(faces) * self._layout.itemsize:
            with replacing(self.path) as file:
                entries = map_ahead(self._entry, faces)
                for entry in tqdm(entries, "cropping", len(faces), leave=False, disable=None):
                    file.write(entry.tobytes())

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Reads the entries at an array of indices."""
        entries = np.empty(indices.size, self._layout)
        with self.path.open("rb", buffering=0) as file:
            for row, index in enumerate(indices.ravel().tolist()):
                file.seek(index * self._layout.itemsize)
                file.readinto(entries[row : row + 1].view(np.uint8).data)
        return entries.reshape(indices.shape)

    def _entry(self, face: AnnotatedFace) -> np.ndarray:
        image, outline = face.pixels(), known_extent(face.points)
        check_box_in_image(outline, image, face.where)
        check_box_in_image(face.box, image, face.where)
        patch = _cut_patch(image, face.box if self._by_box else outline)
        rng = np.random.default_rng(list(os.fsencode(face.name)))
        boxes = [outline, *self._boxes_by_photo[face.photo]]
        background = pick_background(rng, image, boxes, self._backgrounds)
        places = map(patch.from_image, (face.points, face.box, image_bounds(image)))
        return np.array((patch.pixels, background, *places), self._layout)

    def _fingerprint(self, faces: list[AnnotatedFace], everyone: list[AnnotatedFace]) -> str:
        settings = _REVISION, FACE_PX, self._by_box, self._layout, annotation_digest(everyone)
        digest = hashlib.sha256(repr(settings).encode())
        # The name of an image in memory is a hash of its pixels.
        digest.update(annotation_digest(faces).encode())
        digest.update(np.array([box for photo in self._backgrounds for box in photo.faces]).tobytes())
        for path in (
            file.path
            for file in [face.still for face in faces] + self._backgrounds
            if isinstance(file, Still | Background)
        ):
            status = path.stat()
            stamp = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(repr(stamp).encode())
        return digest.hexdigest()[:24]


def annotation_digest(faces: list[AnnotatedFace]) -> str:
    """A hash of the faces' names, labels and boxes, wherever their folder is."""
    digest = hashlib.sha256()
    for face in faces:
        digest.update(os.fsencode(face.name) + face.points.tobytes() + face.box.tobytes())
        digest.update(b"" if face.covered is None else face.covered.tobytes())
    return digest.hexdigest()


def _cut_patch(image: np.ndarray, outline: np.ndarray) -> Window:
    """A `PATCH_PX` square in which the face is `FACE_PX` wide."""
    context = PATCH_PX / FACE_PX
    rough = cut_window(image, outline, 2 * PATCH_PX, context)
    margin = max(0, round(PATCH_PX - context * box_size(outline) / rough.step / 2))
    inner = rough.pixels[margin : 2 * PATCH_PX - margin, margin : 2 * PATCH_PX - margin]
    shrink = len(inner) / PATCH_PX
    method = cv2.INTER_AREA if shrink > 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(inner, (PATCH_PX, PATCH_PX), interpolation=method)
    return Window(pixels, rough.origin + rough.step * (margin + (shrink - 1) / 2), rough.step * shrink)
