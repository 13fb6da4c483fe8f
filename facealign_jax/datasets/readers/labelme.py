"""labelme's JSON files, one an image. Each `group_id` is a face, and its rectangle is the box."""

import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.datasets.boxes import checked_box
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, stated_size
from facealign_jax.datasets.readers.image_search import ImagesByName, files_named
from facealign_jax.datasets.readers.point_names import (
    Label,
    as_text,
    natural_order,
    usual_spellings,
    without_strays,
)
from facealign_jax.datasets.text import read_text
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still

_MARKS = ("point", "points", "line", "linestrip", "polygon")
# labelme's canvas draws an image from (0, 0) to its width and height, so a pixel's centre is at a half.
_SHIFT = -0.5


class _Face(NamedTuple):
    """`marks` has each label's points, in the order in which they were drawn."""

    file: Path
    where: str
    image: str
    size: tuple[float, float] | None
    marks: dict[Label, list[Any]]
    rectangles: list[Any]


def recognises(file: Path) -> bool:
    return file.suffix.lower() == ".json" and '"shapes"' in read_text(file).content


def read(folder: Path, files: list[Path]) -> Entries:
    """The points are in the order of their labels. A label that a face lacks is missing from it."""
    faces: list[_Face] = []
    for file in files:
        found = attempt(lambda file: list(_faces_in(file)), file)
        if isinstance(found, InputError):
            yield found
        else:
            faces += found
    usual = usual_spellings([face.marks for face in faces])
    faces = [face._replace(marks={usual[label]: own for label, own in face.marks.items()}) for face in faces]
    # Each label has as many points as most faces give it.
    uses = collections.Counter((label, len(points)) for face in faces for label, points in face.marks.items())
    lengths = dict(sorted(dict(pair for pair, _ in reversed(uses.most_common())).items()))
    names = tuple(
        as_text(label) + (f" {index}" if count > 1 else "")
        for label, count in lengths.items()
        for index in range(count)
    )
    images = ImagesByName(folder)

    def annotation(face: _Face) -> Annotation:
        for label, points in face.marks.items():
            if len(points) != lengths[label]:
                name, count = as_text(label), lengths[label]
                raise InputError(f"{face.where}: {name!r} has {len(points)} points, and elsewhere {count}")
        if len(face.rectangles) > 1:
            raise InputError(f"{face.where}: has several rectangles; give each face a group_id")
        rows = [
            row for label, count in lengths.items() for row in face.marks.get(label, [[np.nan] * 2] * count)
        ]
        box = checked_box(face.rectangles[0], face.where) + _SHIFT if face.rectangles else None
        beside = files_named(face.image, [face.file.parent])
        if not (image := beside[0] if beside else images.find(face.file, Path(face.image).name)):
            raise InputError(f"{face.where}: no image {face.image!r}")
        shape = checked_points(rows, face.where) + _SHIFT
        return Annotation(Still(image), shape, face.where, box, face.size, names=names, shift=_SHIFT)

    yield from without_strays(attempt(annotation, face) for face in faces)


def _faces_in(file: Path) -> Iterator[_Face]:
    text, groups = read_text(file).content, collections.defaultdict(list)
    try:
        content = json.loads(text)
        image = content["imagePath"].replace("\\", "/")
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        for shape in content["shapes"]:
            groups[shape.get("group_id")].append(shape)
        for group, shapes in groups.items():
            where = str(file) if group is None else f"{file}, group {group}"
            marks: dict[Label, list[Any]] = collections.defaultdict(list)
            rectangles = []
            for shape in shapes:
                points = np.array(shape["points"], float).reshape(-1, 2)
                if shape.get("shape_type") == "rectangle":  # drawn from any corner
                    rectangles.append([*points.min(0), *points.max(0)])
                elif (shape.get("shape_type") or "polygon") in _MARKS:
                    marks[natural_order(str(shape["label"]))] += points.tolist()
            if marks:
                yield _Face(file, where, image, size, marks, rectangles)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: not a labelme file ({type(error).__name__}: {error})") from error
