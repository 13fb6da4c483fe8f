"""The crop cache: each training face is decoded and cut out once, and then read back a batch at a time."""

import collections
import hashlib
import os
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from facealign_jax.datasets.backgrounds import Background, pick_background
from facealign_jax.datasets.boxes import check_box_in_image
from facealign_jax.datasets.face_boxes import extent
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.files import replacing
from facealign_jax.geometry.canvas import CANVAS_PX
from facealign_jax.geometry.crops import image_bounds
from facealign_jax.media.stills import Still
from facealign_jax.media.windows import Window, box_size, cut_window
from facealign_jax.threads import map_ahead

PATCH_PX = 256
FACE_PX = 120
# Raise it when `_entry` changes, so that no old cache is taken for a new one.
_REVISION = 3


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
        self._layout = np.dtype(
            [
                ("patch", "u1", (PATCH_PX, PATCH_PX)),
                ("background", "u1", (CANVAS_PX, CANVAS_PX)),
                ("points", *points),
                ("box", "f4", (4,)),
                ("bounds", "f4", (4,)),
            ]
        )
        self._backgrounds, self._by_box = backgrounds, by_box
        self._boxes_by_photo = collections.defaultdict(list)
        for face in everyone:
            self._boxes_by_photo[face.photo].append(extent(face.points))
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
        image, outline = face.pixels(), extent(face.points)
        check_box_in_image(outline, image, face.where)
        check_box_in_image(face.box, image, face.where)
        patch = _cut_patch(image, face.box if self._by_box else outline)
        rng = np.random.default_rng(list(os.fsencode(face.name)))
        background = pick_background(
            rng, image, [outline, *self._boxes_by_photo[face.photo]], self._backgrounds
        )
        places = map(patch.from_image, (face.points, face.box, image_bounds(image)))
        return np.array((patch.pixels, background, *places), self._layout)

    def _fingerprint(self, faces: list[AnnotatedFace], everyone: list[AnnotatedFace]) -> str:
        digest = hashlib.sha256(
            repr((_REVISION, FACE_PX, self._by_box, self._layout, annotation_digest(everyone))).encode()
        )
        # The name of an image in memory is a hash of its pixels.
        digest.update(annotation_digest(faces).encode())
        digest.update(np.array([box for photo in self._backgrounds for box in photo.faces]).tobytes())
        for path in (
            file.path
            for file in [face.still for face in faces] + self._backgrounds
            if isinstance(file, Still | Background)
        ):
            status = path.stat()
            digest.update(
                repr((path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
            )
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
