"""Data sets: the checked faces of 300-W in iBUG's layout, or of any format in `readers`."""

import collections
import dataclasses
import hashlib
import itertools
import logging
import os
import re
from pathlib import Path
from typing import TypeVar

import numpy as np

from facealign_jax.datasets.face_boxes import find_boxes, is_extent
from facealign_jax.datasets.orientation import as_viewers_show
from facealign_jax.datasets.outliers import find_outliers
from facealign_jax.datasets.poses import find_poses
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.datasets.selection import Purpose, select
from facealign_jax.errors import InputError, raise_first
from facealign_jax.files import relative_name
from facealign_jax.media.stills import Still, as_image

# The test subsets of 300-W, by their folders.
_SUBSETS = {"testset": "common", "ibug": "challenging"}
# 300-W repeats a photo for each of its faces: by its Flickr number, which is no date, or by IBUG's.
_REPEATED = re.compile(r"(?!20\d\d[01]\d[0-3]\d_)(\d{5,})_[1-9]\d?")
_REPEATED_IN_IBUG = re.compile(r"(image_\d+) ?_\d\d?")
_MIRRORED = re.compile(r"[_-](mirror(ed)?|flip(ped)?)$", re.IGNORECASE)

Labelled = TypeVar("Labelled", Annotation, "AnnotatedFace")

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class AnnotatedFace:
    """A face with its points and box.

    Attributes:
        still: Where the picture is, or its grey pixels.
        name: The image's path within the data set.
        photo: The same for all faces that come from one photograph.
        subset: `common` or `challenging` for 300-W's test faces, or the `view` in `pose.csv`, or empty.
        covered: Which points an occluder covers, if the data says.
        source: The index of its data set, in a run that mixes several.
        pose: Yaw, pitch and roll in degrees, if the data says.
        from_file: Whether the annotation was read from a file, and not given as arrays.
        names: The points' names, if the data has any.
        shift: As an `Annotation`'s, and whether that moved the box too.
    """

    still: Still | np.ndarray
    name: str
    photo: str
    points: np.ndarray
    box: np.ndarray
    subset: str
    where: str
    covered: np.ndarray | None = None
    source: int = 0
    pose: np.ndarray | None = None
    from_file: bool = False
    names: tuple[str, ...] = ()
    shift: tuple[float, bool] = (0.0, False)

    def pixels(self) -> np.ndarray:
        return as_image(self.still, colour=False)

    def unshifted(self) -> "AnnotatedFace":
        """The face in its file's own coordinates."""
        shift, moved_box = self.shift
        return dataclasses.replace(self, points=self.points - shift, box=self.box - moved_box * shift)


def read_faces(path: Path, purpose: Purpose, boxes: Path | None = None) -> list[AnnotatedFace]:
    """The faces for that purpose in a folder or a list file. It logs which files they come from."""
    root, (part, annotations) = path if path.is_dir() else path.parent, select(path, purpose)
    raise_first(differing_lengths(annotations).values())
    if not (annotations := with_enough_points(annotations, purpose)):
        raise InputError(f"{path}: no {purpose} faces in {part}")
    annotations = screen_outliers(raise_first(as_viewers_show(annotations)), purpose)
    names = [relative_name(face.still.path, root) for face in annotations]
    photos, found, poses = _photos(names), find_boxes(root, annotations, boxes), find_poses(root, annotations)
    faces = [
        AnnotatedFace(
            still=face.still,
            name=name,
            photo=_of_frame(photo, face.still),
            points=face.points,
            box=box,
            subset=_subset(name) or view,
            where=face.where,
            covered=face.covered,
            pose=pose,
            from_file=True,
            names=face.names,
            shift=(face.shift, face.box is not None or is_extent(box, face.points)),
        )
        for face, name, photo, box, (pose, view) in zip(annotations, names, photos, found, poses, strict=True)
    ]
    log.info("took %d %s faces from %s", len(faces), "training" if purpose == "train" else purpose, part)
    return faces


def split_by_photo(
    faces: list[AnnotatedFace], share: float
) -> tuple[list[AnnotatedFace], list[AnnotatedFace]]:
    """Gives training and validation faces that have no photo in common, each in a fixed, shuffled order."""
    photos = shuffled_photos(faces)
    held_out = min(max(1, round(share * len(photos))), len(photos) - 2)
    return [*itertools.chain(*photos[held_out:])], [*itertools.chain(*photos[:held_out])]


def shuffled_photos(faces: list[AnnotatedFace]) -> list[list[AnnotatedFace]]:
    """Groups the faces by photo, in an order that depends on the photos' names alone."""
    by_photo = collections.defaultdict(list)
    for face in faces:
        by_photo[face.photo].append(face)
    if len(by_photo) < 3:
        raise InputError(f"training needs faces from at least 3 photos, and there are {len(by_photo)}")
    return [
        by_photo[name]
        for name in sorted(by_photo, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    ]


def differing_lengths(annotations: list[Labelled]) -> dict[int, InputError]:
    """By its index, an error for each face that has another number of points than most."""
    counts = collections.Counter(len(face.points) for face in annotations)
    usual = max(counts, key=counts.__getitem__, default=0)
    return {
        index: InputError(f"{face.where}: {len(face.points)} points, where the others have {usual}")
        for index, face in enumerate(annotations)
        if len(face.points) != usual
    }


def with_enough_points(faces: list[Labelled], purpose: Purpose = "train") -> list[Labelled]:
    """Keeps the faces that have half of their points or more. A third will do to score a profile."""
    usable = [
        face for face in faces if np.isfinite(face.points).mean() >= (1 / 3 if purpose == "test" else 0.5)
    ]
    if lacking := len(faces) - len(usable):
        log.warning("%d of %d faces are left out, as most of their points are missing", lacking, len(faces))
    return usable


def screen_outliers(faces: list[Labelled], purpose: Purpose) -> list[Labelled]:
    """Names the shapes that are far from all others, and leaves them out of training."""
    outliers = find_outliers(faces)
    for outlier in outliers.values():
        log.warning("%s; it is %s", outlier, "scored all the same" if purpose == "test" else "left out")
    return [face for index, face in enumerate(faces) if index not in outliers or purpose == "test"]


def _photos(names: list[str]) -> list[str]:
    """For each image, a name that it shares with its mirrored twin and with 300-W's repeats of it."""
    by_stem = {os.path.splitext(name)[0]: name for name in names}

    def photo(name: str) -> str:
        stem = os.path.splitext(name)[0]
        original = Path(_MIRRORED.sub("", stem))
        repeated = _REPEATED.fullmatch(original.name)
        if not repeated and original.parent.name == "ibug":
            repeated = _REPEATED_IN_IBUG.fullmatch(original.name)
        return repeated[1] if repeated else by_stem.get(original.as_posix(), name)

    return list(map(photo, names))


def _of_frame(photo: str, still: Still) -> str:
    return photo if still.frame is None else f"{photo}, frame {still.frame}"


def _subset(name: str) -> str:
    return next((_SUBSETS[folder] for folder in reversed(name.lower().split("/")) if folder in _SUBSETS), "")
