"""Data sets: the checked faces of 300-W in iBUG's layout, or of any format in `readers`."""

import collections
import dataclasses
import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np

from facealign_jax.datasets.face_boxes import find_boxes
from facealign_jax.datasets.orientation import as_viewers_show
from facealign_jax.datasets.readers import read_annotations
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError

# 300-W's folders and the usual ones, and the subset that each belongs to.
_SUBSETS = {"afw": "train", "trainset": "train", "testset": "common", "ibug": "challenging"}
_SUBSETS |= {"train": "train", "training": "train", "test": "test", "testing": "test"}

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class AnnotatedFace:
    """`name` is the image's path within the data set. `subset` is empty unless a folder tells."""

    image: Path
    name: str
    points: np.ndarray
    box: np.ndarray
    subset: str
    where: str

    @property
    def photo(self) -> str:
        """300-W repeats a photo for each of its faces, as `134212_1`, `134212_2` and so on."""
        repeated = re.fullmatch(r"(.*\d) ?_\d\d?", self.image.stem)
        return repeated[1] if repeated else self.name


def read_faces(
    path: Path, purpose: Literal["train", "test"], boxes: Path | None = None
) -> list[AnnotatedFace]:
    """The faces for that purpose in a folder or a list file. Without folders for them, each serves either."""
    root, annotations = path if path.is_dir() else path.parent, []
    for entry in read_annotations(path, purpose):
        if isinstance(entry, InputError):
            raise entry
        annotations.append(entry)
    if path.is_dir():  # a list says itself which faces are meant
        annotations = _in_folders_for(purpose, root, annotations)
    if errors := differing_lengths(annotations):
        raise errors[min(errors)]
    if not (annotations := _with_enough_points(annotations, purpose)):
        raise InputError(f"{path}: no {purpose} faces: expected images with .pts files, or a {purpose} list")
    annotations = as_viewers_show(annotations)
    names = (Path(os.path.relpath(face.image, root)).as_posix() for face in annotations)
    return [
        AnnotatedFace(face.image, name, face.points, box, _subset(root, face.image), face.where)
        for face, name, box in zip(annotations, names, find_boxes(root, annotations, boxes), strict=True)
    ]


def split_by_photo(
    faces: list[AnnotatedFace], share: float
) -> tuple[list[AnnotatedFace], list[AnnotatedFace]]:
    """Training and validation faces that have no photo in common, each in a fixed, shuffled order."""
    photos = sorted(
        {face.photo for face in faces}, key=lambda name: hashlib.sha256(os.fsencode(name)).digest()
    )
    if len(photos) < 3:
        raise InputError(f"training needs faces from at least 3 photos, and there are {len(photos)}")
    rank = {photo: index for index, photo in enumerate(photos)}
    held_out = min(max(1, round(share * len(photos))), len(photos) - 2)
    ordered = sorted(faces, key=lambda face: rank[face.photo])
    count = sum(rank[face.photo] < held_out for face in ordered)
    return ordered[count:], ordered[:count]


def differing_lengths(annotations: list[Annotation]) -> dict[int, InputError]:
    """By its index, an error for each face that has another number of points than most."""
    counts = collections.Counter(len(face.points) for face in annotations)
    usual = max(counts, key=counts.__getitem__, default=0)
    return {
        index: InputError(f"{face.where}: {len(face.points)} points, where the others have {usual}")
        for index, face in enumerate(annotations)
        if len(face.points) != usual
    }


def _in_folders_for(purpose: str, root: Path, annotations: list[Annotation]) -> list[Annotation]:
    subsets = [_subset(root, face.image) for face in annotations]
    if not any(subsets):
        return annotations
    if strays := subsets.count(""):
        log.warning("%d faces are left out, as they are in neither a training nor a test folder", strays)
    pairs = zip(annotations, subsets, strict=True)
    return [face for face, subset in pairs if subset and (subset == "train") == (purpose == "train")]


def _with_enough_points(annotations: list[Annotation], purpose: str) -> list[Annotation]:
    """Training needs every point. A test face is scored on those that it has, if they are half or more."""
    needed = 1 if purpose == "train" else 0.5
    usable = [face for face in annotations if np.isfinite(face.points).mean() >= needed]
    if lacking := len(annotations) - len(usable):
        log.warning("%d of %d faces are left out, as they have missing points", lacking, len(annotations))
    return usable


def _subset(root: Path, image: Path) -> str:
    folders = [folder.lower() for folder in Path(os.path.relpath(image, root)).parts[:-1]]
    return next((_SUBSETS[folder] for folder in reversed(folders) if folder in _SUBSETS), "")
