"""What labelling tools save: COCO keypoints, labelme's JSON and dlib's XML. Others are only recognised."""

import collections
import functools
import json
import os
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError, attempt
from facealign_jax.data.annotations import (
    Annotation,
    Entries,
    ImagesByName,
    Label,
    as_text,
    checked_points,
    files_named,
    find_image,
    natural_order,
    stated_size,
    usual_spellings,
    without_strays,
)
from facealign_jax.data.boxes import box_from_sizes, checked_box
from facealign_jax.data.folders import splits_named
from facealign_jax.data.stills import Still
from facealign_jax.data.tables import TABLE_SUFFIXES, read_text

_UNLABELLED, _COVERED, _VISIBLE = range(3)

_LABELME_MARKS = ("point", "points", "line", "linestrip", "polygon")
# labelme's canvas draws an image from (0, 0) to its width and height, so a pixel's centre is at a half.
LABELME_SHIFT = -0.5

_HEAD_BYTES = 64_000
_TABLE = "a table of image,x0,y0,x1,y1,... in pixels"
_NUMBER = r"[ \t]+[-+.\de]+"

# For each: its extensions, a pattern that its beginning has, what it is, and what to give in its place.
_FOREIGN_FORMATS = (
    (
        (".xml",),
        r"<annotations>\s*<(version|meta|image|track)\b",
        "CVAT's XML",
        "export the task from CVAT as COCO Keypoints",
    ),
    (
        (".json", *TABLE_SUFFIXES),
        r'keypointlabels|\A(?=.*"original_width")(?=.*"from_name")',
        "a Label Studio export",
        f"export the project as COCO with its keypoints, or give {_TABLE}",
    ),
    (
        (".txt",),
        # A class, a box in shares of the image, and three points or more.
        rf"\A\s*\d+([ \t]+(0(\.\d*)?|1(\.0*)?|\d(\.\d*)?e-\d+)){{4}}({_NUMBER}){{6,}}[ \t]*(\r|\n|\Z)",
        "YOLO-pose labels",
        "export them from your labelling tool as COCO keypoints",
    ),
    (
        TABLE_SUFFIXES,
        r"\A\W*scorer\b.*\n\W*bodyparts\b",
        "DeepLabCut's table",
        "save it with one header line of image,nose_x,nose_y,... in place of its three",
    ),
    ((".tps", ".txt"), r"(?i)\A\s*LM3?\s*=\s*\d", "a TPS file", f"export {_TABLE}, with y downward"),
)


def is_coco(file: Path) -> bool:
    content = read_text(file).content if file.suffix.lower() == ".json" else ""
    return '"images"' in content and ('"keypoints"' in content or '"face_kpts"' in content)


def read_coco(listing: Path) -> Entries:
    """Reads `keypoints` and `bbox`, or COCO-WholeBody's `face_kpts` and `face_box`."""
    text = read_text(listing).content
    images: dict[Any, list[dict[str, Any]]] = collections.defaultdict(list)
    try:
        content = json.loads(text)
        for image in content["images"]:
            if image not in images[image["id"]]:
                images[image["id"]].append(image)
        is_whole_body = any("face_kpts" in row for row in content["annotations"])
        points_key, box_key = ("face_kpts", "face_box") if is_whole_body else ("keypoints", "bbox")
        # Crowds, and people without keypoints, are listed beside the rest.
        rows = [row for row in content["annotations"] if any(row.get(points_key) or ())]
        rows = [row for row in rows if row.get("face_valid", True)]
        # Some tools flag every labelled point with a 1.
        tells_occlusion = any(_has_visible_point(row[points_key]) for row in rows)
        names = [name for category in content.get("categories", ()) for name in category.get("keypoints", ())]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{listing}: not a COCO keypoints file ({type(error).__name__}: {error})") from error
    if "left_knee" in names and not is_whole_body:
        raise InputError(f"{listing}: its keypoints are body joints; COCO-WholeBody has the faces' points")
    folders = _split_folders(listing)

    def annotation(row: dict[str, Any], where: str) -> Annotation:
        try:
            image, *others = images[row["image_id"]]
            keypoints = np.array(row[points_key], float).reshape(-1, 3)
            name, bbox = str(image["file_name"]), list(row.get(box_key) or ())
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{where}: needs a listed image_id, and three numbers a keypoint") from None
        if others:
            raise InputError(f"{where}: {name} and {others[0].get('file_name')} share the id {image['id']}")
        points = checked_points(np.where(keypoints[:, 2:] > _UNLABELLED, keypoints[:, :2], np.nan), where)
        box = box_from_sizes(bbox, where) if any(bbox) else None
        size = stated_size(image.get("width"), image.get("height"))
        covered = keypoints[:, 2] == _COVERED if tells_occlusion else None
        still = Still(_find_coco_image(listing, name, where, folders))
        return Annotation(still, points, where, box, size, covered)

    places = (f"{listing}, annotation {row.get('id', index)}" for index, row in enumerate(rows))
    return map(functools.partial(attempt, annotation), rows, places)


def _has_visible_point(keypoints: Any) -> bool:
    try:
        return _VISIBLE in np.array(keypoints, float).reshape(-1, 3)[:, 2]
    except (TypeError, ValueError):
        return False  # reading the face will say why


def _split_folders(listing: Path) -> list[Path]:
    """The folders such as `val2017` or `images/default` in which this list's images may be."""
    roots = [listing.parent]
    if listing.absolute().parent.name.lower().startswith("annot"):
        roots.append(Path(os.path.normpath(listing.parent / "..")))
    places = [place for root in roots for place in (root, root / "images") if place.is_dir()]
    folders = [folder for place in places for folder in sorted(place.iterdir()) if folder.is_dir()]
    splits = splits_named(listing.stem)
    named = [folder for folder in folders if re.search(rf"(^|[\W_]){re.escape(folder.name)}$", listing.stem)]
    alike = [folder for folder in folders if splits & splits_named(folder.name)]
    return named or alike or folders


def _find_coco_image(listing: Path, name: str, where: str, folders: list[Path]) -> Path:
    name = name.strip().replace("\\", "/")
    found = files_named(name, [listing.parent]) or files_named(name, folders)
    if len(found) > 1 and not any(image.parent.name == "images" for image in found):
        raise InputError(f"{where}: {name!r} may be {found[0]} or {found[1]}; name the list for its folder")
    return found[0] if len(found) == 1 else find_image(listing, name, where, "images", ".")


class _LabelmeFace(NamedTuple):
    """`marks` has each label's points, in the order in which they were drawn."""

    file: Path
    where: str
    image: str
    size: tuple[float, float] | None
    marks: dict[Label, list[Any]]
    rectangles: list[Any]


def is_labelme(file: Path) -> bool:
    return file.suffix.lower() == ".json" and '"shapes"' in read_text(file).content


def read_labelme(folder: Path, files: list[Path]) -> Entries:
    """The points are in the order of their labels. A label that a face lacks is missing from it."""
    faces: list[_LabelmeFace] = []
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

    def annotation(face: _LabelmeFace) -> Annotation:
        for label, points in face.marks.items():
            if len(points) != lengths[label]:
                name, count = as_text(label), lengths[label]
                raise InputError(f"{face.where}: {name!r} has {len(points)} points, and elsewhere {count}")
        if len(face.rectangles) > 1:
            raise InputError(f"{face.where}: has several rectangles; give each face a group_id")
        rows = [row for label, n in lengths.items() for row in face.marks.get(label, [[np.nan] * 2] * n)]
        box = checked_box(face.rectangles[0], face.where) + LABELME_SHIFT if face.rectangles else None
        beside = files_named(face.image, [face.file.parent])
        if not (image := beside[0] if beside else images.find(face.file, Path(face.image).name)):
            raise InputError(f"{face.where}: no image {face.image!r}")
        shape = checked_points(rows, face.where) + LABELME_SHIFT
        return Annotation(Still(image), shape, face.where, box, face.size, names=names)

    yield from without_strays(attempt(annotation, face) for face in faces)


def _faces_in(file: Path) -> Iterator[_LabelmeFace]:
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
                elif (shape.get("shape_type") or "polygon") in _LABELME_MARKS:
                    marks[natural_order(str(shape["label"]))] += points.tolist()
            if marks:
                yield _LabelmeFace(file, where, image, size, marks, rectangles)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: not a labelme file ({type(error).__name__}: {error})") from error


def is_dlib_xml(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and "<part " in read_text(file).content


def read_dlib_xml(listing: Path) -> Entries:
    try:
        root = ET.parse(listing).getroot()
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{listing}: not XML ({error})") from error
    usual = usual_spellings([list(map(_part_name, box.iter("part"))) for box in root.iter("box")])
    if not (names := sorted(set(usual.values()))):
        raise InputError(f"{listing}: not dlib's XML with <part>s")

    def annotation(image: ET.Element, box: ET.Element, where: str) -> Annotation:
        parts = {usual[_part_name(part)]: (part.get("x", ""), part.get("y", "")) for part in box.iter("part")}
        if len(parts) < len(box.findall("part")):
            raise InputError(f"{where}: two parts have the same name")
        points = checked_points([parts.get(name, ("nan", "nan")) for name in names], where)
        corners = box_from_sizes([box.get(name) for name in ("left", "top", "width", "height")], where)
        size = stated_size(image.get("width"), image.get("height"))
        # dlib counts both the first and the last pixel in a box's width.
        corners[2:] -= 1
        still = Still(find_image(listing, image.get("file", ""), where))
        return Annotation(still, points, where, corners, size, names=tuple(map(as_text, names)))

    yield from without_strays(
        attempt(annotation, image, box, f"{listing}, box {number} of {image.get('file')}")
        for image in root.iter("image")
        for number, box in enumerate(image.iter("box"), 1)
        if box.find("part") is not None and box.get("ignore") != "1"
    )


def _part_name(part: ET.Element) -> Label:
    return natural_order(part.get("name", ""))


def foreign_format(file: Path) -> str:
    """Says which of these formats the file has and what to export in its place, or nothing if it has none."""
    suffix = file.suffix.lower()
    if suffix == ".h5" and file.stem.startswith("CollectedData"):
        return f"it is DeepLabCut's HDF5 file, which isn't read; give {_TABLE}"
    possible = [each for each in _FOREIGN_FORMATS if suffix in each[0]]
    text = attempt(read_text, file, _HEAD_BYTES) if possible else None
    for _, pattern, name, advice in possible:
        if isinstance(text, tuple) and re.search(pattern, text.content, re.DOTALL):
            return f"it is {name}, which isn't read; {advice}"
    return ""
