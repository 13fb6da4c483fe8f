"""Annotated faces from arrays, and mixing data sets of either kind."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.datasets.boxes import checked_box
from facealign_jax.datasets.face_boxes import boxes_from_points
from facealign_jax.datasets.faces import (
    AnnotatedFace,
    differing_lengths,
    read_faces,
    screen_outliers,
    with_enough_points,
)
from facealign_jax.datasets.readers.annotation import checked_points
from facealign_jax.datasets.readers.point_names import bare
from facealign_jax.datasets.selection import Purpose
from facealign_jax.errors import InputError, raise_first
from facealign_jax.media.pixels import to_grey
from facealign_jax.media.stills import Photo, Still, as_image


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
        points: ArrayLike | Sequence[Any],
        boxes: ArrayLike | Sequence[Any] | None = None,
        occluded: ArrayLike | Sequence[Any] | None = None,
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
            faces.append(
                AnnotatedFace(still, name, name, checked_points(shapes[index], where), box, "", where, mask)
            )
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


Source = Dataset | Subset | str | os.PathLike[str]
Data = Source | Sequence[Source]


def as_sources(data: Data) -> list[Source]:
    return list(data) if type(data) in (list, tuple) else [data]  # type: ignore[arg-type, list-item]


def gather_faces(
    data: Data, purpose: Purpose, boxes: Path | None = None
) -> tuple[list[AnnotatedFace], list[Path]]:
    """Lists the faces of one data set or several, which must have the same landmarks, and the sets' paths."""
    faces, paths = [], []
    for index, source in enumerate(as_sources(data)):
        if isinstance(source, str | os.PathLike):
            source = Subset(Path(source), read_faces(Path(source), purpose, boxes))
        if not isinstance(source, Dataset | Subset):
            raise InputError(
                f"the data must be an fa.Dataset, a path, or a list of those, not {type(source)}"
            )
        paths += [source.path] if isinstance(source, Subset) else []
        own = source.faces if isinstance(source, Subset) else screen_outliers(source.faces, purpose)
        faces += [dataclasses.replace(face, source=index) for face in own]
    if not faces:
        raise InputError("the data is an empty list")
    raise_first(differing_lengths(faces).values())
    return _in_order_of(faces[0].names, faces), paths


def gather_validation(data: Data, training: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Lists validation faces that have the training faces' landmarks. Their sets are numbered after those."""
    faces, first = gather_faces(data, "validation")[0], training[-1].source + 1
    if (own := len(faces[0].points)) != (usual := len(training[0].points)):
        raise InputError(f"{faces[0].where}: {own} points, where the training faces have {usual}")
    return [
        dataclasses.replace(face, source=first + face.source)
        for face in _in_order_of(training[0].names, faces)
    ]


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
