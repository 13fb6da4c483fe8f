"""What lies beside a data set's annotations: its boxes, its head poses and its landmark scheme."""

import collections
import dataclasses
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.geometry.boxes import box_size, known_extent
from facealign_jax.core.geometry.metrics import inter_pupil_distance
from facealign_jax.core.geometry.schemes import Indices, Scheme, scheme_for
from facealign_jax.data.annotations import Annotation
from facealign_jax.data.boxes import read_box_csv, read_ibug_boxes
from facealign_jax.data.tables import read_columns, read_table

# A whole face's size over its inter-pupil distance.
_FACE_OVER_PUPILS = 2.2

VIEWS = ("frontal", "half", "profile")
_ANGLES = ("yaw", "pitch", "roll")

log = logging.getLogger(__name__)


def find_boxes(root: Path, faces: list[Annotation], csv: Path | None) -> list[np.ndarray]:
    """From `csv`, else the annotations, else `boxes.csv` or iBUG's files under `root`, else the points."""
    listing: Path
    if not csv and any(face.box is not None for face in faces):
        return [known_extent(face.points) if face.box is None else face.box for face in faces]
    if csv or (root / "boxes.csv").exists():
        listing, by_image = csv or root / "boxes.csv", collections.defaultdict(list)
        for row in read_box_csv(listing):
            by_image[row.still.path.resolve()].append(row.box)
        found = [_nearest(by_image[face.still.path.resolve()], face.points) for face in faces]
    elif files := sorted(root.rglob("bounding_boxes_*.mat")):
        listing = files[0].parent
        listed = {
            (file.stem.removeprefix("bounding_boxes_"), _bare_name(name)): box
            for file in files
            for name, box in read_ibug_boxes(file).items()
        }
        images = [face.still.path for face in faces]
        found = [listed.get((_ibug_folder(image), _bare_name(image.name))) for image in images]
    else:
        log.warning("%s has no boxes, so each face's box is made from its points", root)
        return boxes_from_points(np.stack([face.points for face in faces]))
    if missing := [face.still.path for face, box in zip(faces, found, strict=True) if box is None]:
        raise InputError(f"{listing}: no box for {missing[0]} ({len(missing)} of {len(faces)} lack one)")
    return [box for box in found if box is not None]


def _nearest(boxes: list[np.ndarray], points: np.ndarray) -> np.ndarray | None:
    return min(boxes, key=lambda box: np.abs(box - known_extent(points)).sum(), default=None)


def boxes_from_points(shapes: np.ndarray) -> list[np.ndarray]:
    """Takes their extents, grown to the size of a detector's box if the scheme has only the inner face."""
    boxes, scheme = [known_extent(points) for points in shapes], scheme_for(shapes)
    if not scheme.eyes:
        return boxes
    sizes = list(map(box_size, boxes))
    growth = np.nanmedian(_FACE_OVER_PUPILS * inter_pupil_distance(shapes, scheme) / sizes)
    margin = (growth - 1) / 2 if growth > 1.1 else 0  # less than a tenth is how whole faces vary
    return [box + margin * np.concatenate([box[:2] - box[2:], box[2:] - box[:2]]) for box in boxes]


def _ibug_folder(image: Path) -> str:
    """The folder as the box files name it: LFPW's training and test sets reuse image names."""
    *_, parent, folder = (part.lower() for part in image.absolute().parent.parts)
    return f"{parent}_{folder}" if folder.endswith("set") else folder


def _bare_name(name: str) -> str:
    # One of IBUG's names has a space, which many copies of the set have lost.
    return Path(name).stem.replace(" ", "")


class PoseLabel(NamedTuple):
    angles: np.ndarray | None = None
    view: str = ""


def find_poses(root: Path, faces: list[Annotation]) -> list[PoseLabel]:
    """Gives each face its image's row. A row can't say which face it means, so group photos get none."""
    if not (path := root / "pose.csv").is_file():
        return [PoseLabel()] * len(faces)
    if isinstance(columns := attempt(read_columns, path), InputError) or not set(_ANGLES) <= set(columns):
        log.warning("%s is left out, as it lacks the columns image, yaw, pitch and roll", path)
        return [PoseLabel()] * len(faces)
    table, labels = read_table(path), collections.defaultdict(list)
    for row in table.rows:
        angles = np.array(table.numbers(row, _ANGLES))
        if np.any(np.abs(angles) > 360):
            raise InputError(f"{row.where}: yaw, pitch and roll must be degrees, not {angles.tolist()}")
        view = table.texts(row, ["view"])[0].lower() if table.has("view") else ""
        label = PoseLabel(angles if np.isfinite(angles).all() else None, view if view in VIEWS else "")
        labels[(root / table.image_name(row)).resolve()].append(label)
    images = [face.still.path.resolve() for face in faces]
    if labels and not any(image.exists() for image in labels):
        raise InputError(f"{path}: none of its images exists; their paths must be relative to it")
    counts = collections.Counter(images)
    return [labels[image][0] if len(labels[image]) == counts[image] == 1 else PoseLabel() for image in images]


def choose_scheme(shapes: np.ndarray, file: Path | None) -> Scheme:
    """Reads the scheme in `file`, or else takes the built-in one that the shapes follow, if any."""
    return scheme_for(shapes) if file is None else _read_scheme(file, shapes.shape[1])


def _read_scheme(file: Path, size: int) -> Scheme:
    try:
        return _parse_scheme(json.loads(file.read_bytes()), size)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{file}: not a scheme for this data: {error}") from error


def _parse_scheme(content: dict[str, Any], size: int) -> Scheme:
    names = [field.name for field in dataclasses.fields(Scheme)]
    if unknown := content.keys() - names:
        raise ValueError(f"no key {min(unknown)!r}; there are {', '.join(names)}")
    if content.get("size", size) != size:
        raise ValueError(f"its size is {content['size']}, and the faces have {size} points")

    def indices(name: str, values: Any) -> Indices:
        if not (
            isinstance(values, list) and values and all(type(i) is int and 0 <= i < size for i in values)
        ):
            raise ValueError(f"{name} needs lists of point numbers from 0 to {size - 1}")
        return tuple(values)

    def field(name: str, value: Any) -> Any:
        if name == "parts":
            return tuple((part, indices(name, points)) for part, points in dict(value).items())
        is_grouped = name in ("eyes", "regions")
        return tuple(indices(name, group) for group in value) if is_grouped else indices(name, value)

    scheme = Scheme(size, **{key: field(key, own) for key, own in content.items() if key != "size" and own})
    for name in ("eyes", "eye_corners", "mouth_corners"):
        if (pair := getattr(scheme, name)) and not len(pair) == len(set(pair)) == 2:
            raise ValueError(f"{name} needs a left and a right one")
    covers = {"mirror": (scheme.mirror,), "parts": dict(scheme.parts).values(), "regions": scheme.regions}
    for name, groups in covers.items():
        if sorted(point for group in groups for point in group) not in ([], list(range(size))):
            raise ValueError(f"{name} must hold every point once")
    if any(scheme.mirror[other] != point for point, other in enumerate(scheme.mirror)):
        raise ValueError("mirror must swap points in pairs")
    return scheme
