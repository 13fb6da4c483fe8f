"""Data sets of annotated faces, from files or from arrays, and mixing several."""

import collections
import dataclasses
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.core.errors import InputError, raise_first
from facealign_jax.data.annotations import Annotation, bare, checked_points
from facealign_jax.data.boxes import checked_box
from facealign_jax.data.folders import relative_name
from facealign_jax.data.pixels import to_grey
from facealign_jax.data.screening import as_viewers_show, find_outliers
from facealign_jax.data.selection import Purpose, select
from facealign_jax.data.sidecars import boxes_from_points, find_boxes, find_poses
from facealign_jax.data.stills import Photo, Still, as_image

# The test subsets of 300-W, by their folders.
_SUBSETS = {"testset": "common", "ibug": "challenging"}
# 300-W repeats a photo for each of its faces: by its Flickr number, which is no date, or by IBUG's.
_REPEATED = re.compile(r"(?!20\d\d[01]\d[0-3]\d_)(\d{5,})_[1-9]\d?")
_REPEATED_IN_IBUG = re.compile(r"(image_\d+) ?_\d\d?")
_MIRRORED = re.compile(r"[_-](mirror(ed)?|flip(ped)?)$", re.IGNORECASE)

AnyFace = TypeVar("AnyFace", Annotation, "AnnotatedFace")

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
        data_set: The index of its data set, in a run that mixes several.
        pose: Yaw, pitch and roll in degrees, if the data says.
        names: The points' names, if the data has any.
    """

    still: Still | np.ndarray
    name: str
    photo: str
    points: np.ndarray
    box: np.ndarray
    subset: str
    where: str
    covered: np.ndarray | None = None
    data_set: int = 0
    pose: np.ndarray | None = None
    names: tuple[str, ...] = ()

    def pixels(self) -> np.ndarray:
        return as_image(self.still, colour=False)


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
            names=face.names,
        )
        for face, name, photo, box, (pose, view) in zip(annotations, names, photos, found, poses, strict=True)
    ]
    log.info("took %d %s faces from %s", len(faces), "training" if purpose == "train" else purpose, part)
    return faces


def differing_lengths(annotations: list[AnyFace]) -> dict[int, InputError]:
    """By its index, an error for each face that has another number of points than most."""
    counts = collections.Counter(len(face.points) for face in annotations)
    usual = max(counts, key=counts.__getitem__, default=0)
    return {
        index: InputError(f"{face.where}: {len(face.points)} points, where the others have {usual}")
        for index, face in enumerate(annotations)
        if len(face.points) != usual
    }


def with_enough_points(faces: list[AnyFace], purpose: Purpose = "train") -> list[AnyFace]:
    """Keeps the faces that have half of their points or more. A third will do to score a profile."""
    least = 1 / 3 if purpose == "test" else 0.5
    usable = [face for face in faces if np.isfinite(face.points).mean() >= least]
    if lacking := len(faces) - len(usable):
        log.warning("%d of %d faces are left out, as most of their points are missing", lacking, len(faces))
    return usable


def screen_outliers(faces: list[AnyFace], purpose: Purpose) -> list[AnyFace]:
    """Names the shapes that are far from all others, and leaves them out of training."""
    outliers = find_outliers(np.array([face.points for face in faces]), [face.where for face in faces])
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


class Dataset:
    """Annotated faces for `train` and `evaluate`, with one entry a face in each argument.

    Args:
        images: Of any sizes, and of any kind that `align` takes. Files are read when they are needed.
        points: `[faces, landmarks, 2]`, as `(x, y)` in pixels. NaN is a missing point.
        boxes: `[faces, 4]`, as `(x0, y0, x1, y1)`. Without them, each is made from the face's points.
        occluded: `[faces, landmarks]`, true where something covers the point.
    """

    def __init__(
        self,
        images: Iterable[Photo],
        points: ArrayLike | Sequence[ArrayLike],
        boxes: ArrayLike | Sequence[ArrayLike] | None = None,
        occluded: ArrayLike | Sequence[ArrayLike] | None = None,
    ) -> None:
        stills = [
            Still(Path(image))
            if isinstance(image, str | os.PathLike)
            else to_grey(as_image(image, colour=False))
            for image in images
        ]
        shapes = _array("points", points, len(stills), None, 2)
        given = None if boxes is None else _array("boxes", boxes, len(stills), 4)
        covered = None if occluded is None else _array("occluded", occluded, *shapes.shape[:2]) > 0.5
        faces = []
        for index, still in enumerate(stills):
            name, where = _name(still), f"face {index}"
            box = np.zeros(4) if given is None else checked_box(given[index], where)
            mask = None if covered is None else covered[index]
            own = checked_points(shapes[index], where)
            faces.append(AnnotatedFace(still, name, name, own, box, "", where, mask))
        if not (faces := with_enough_points(faces)):
            raise InputError("the data set has no face with half of its points or more")
        if given is None:
            made = boxes_from_points(np.stack([face.points for face in faces]))
            faces = [dataclasses.replace(face, box=box) for face, box in zip(faces, made, strict=True)]
        self.faces = faces

    def __len__(self) -> int:
        return len(self.faces)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} faces, {len(self.faces[0].points)} landmarks)"


class Subset(NamedTuple):
    """Some of the faces that `read_faces` found at a path."""

    path: Path
    faces: list[AnnotatedFace]


GivenSet = Dataset | Subset | str | os.PathLike[str]
Data = GivenSet | Sequence[GivenSet]


def as_list(data: Data) -> list[GivenSet]:
    return list(data) if type(data) in (list, tuple) else [data]  # type: ignore[arg-type, list-item]


def gather_faces(
    data: Data, purpose: Purpose, boxes: Path | None = None
) -> tuple[list[AnnotatedFace], list[Path]]:
    """Lists the faces of one data set or several, which must have the same landmarks, and the sets' paths."""
    faces, paths = [], []
    for index, given in enumerate(as_list(data)):
        if isinstance(given, str | os.PathLike):
            given = Subset(Path(given), read_faces(Path(given), purpose, boxes))
        if not isinstance(given, Dataset | Subset):
            raise InputError(f"the data must be an fa.Dataset, a path, or a list of those, not {type(given)}")
        paths += [given.path] if isinstance(given, Subset) else []
        own = given.faces if isinstance(given, Subset) else screen_outliers(given.faces, purpose)
        faces += [dataclasses.replace(face, data_set=index) for face in own]
    if not faces:
        raise InputError("the data is an empty list")
    raise_first(differing_lengths(faces).values())
    return _in_order_of(faces[0].names, faces), paths


def gather_validation(data: Data, training: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Lists validation faces that have the training faces' landmarks. Their sets are numbered after those."""
    faces, first = gather_faces(data, "validation")[0], training[-1].data_set + 1
    if (own := len(faces[0].points)) != (usual := len(training[0].points)):
        raise InputError(f"{faces[0].where}: {own} points, where the training faces have {usual}")
    ordered = _in_order_of(training[0].names, faces)
    return [dataclasses.replace(face, data_set=first + face.data_set) for face in ordered]


def _in_order_of(names: tuple[str, ...], faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Reorders the points of the faces that have these names in another order."""
    wanted, orders = list(map(bare, names)), {}
    for own in {face.names for face in faces} - {names}:
        if sorted(found := list(map(bare, own))) == sorted(wanted) and len(set(found)) == len(found):
            orders[own] = list(map(found.index, wanted))
    return [
        dataclasses.replace(face, points=face.points[orders[face.names]], names=names)
        if face.names in orders
        else face
        for face in faces
    ]


def _array(name: str, values: Any, *shape: int | None) -> np.ndarray:
    wanted = ", ".join("landmarks" if side is None else str(side) for side in shape)
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of shape [{wanted}], the same for every face") from None
    if array.ndim != len(shape) or any(
        side not in (None, own) for side, own in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must have shape [{wanted}] for {shape[0]} images, not {list(array.shape)}")
    return array


def _name(still: Still | np.ndarray) -> str:
    """Names an image by its path or its pixels, so that the faces of one photo stay on one side of a split."""
    return str(still) if isinstance(still, Still) else hashlib.sha256(still.tobytes()).hexdigest()[:16]
