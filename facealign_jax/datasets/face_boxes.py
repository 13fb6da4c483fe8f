"""Where a data set's boxes come from: a box file, its annotations, or the points themselves."""

import collections
import logging
from pathlib import Path

import numpy as np

from facealign_jax.datasets.boxes import read_box_csv, read_ibug_boxes
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import scheme_for
from facealign_jax.geometry.metrics import inter_pupil_distance
from facealign_jax.geometry.similarity import fit_known
from facealign_jax.media.windows import box_size

# A whole face's size over its inter-pupil distance.
_FACE_OVER_PUPILS = 2.2

log = logging.getLogger(__name__)


def find_boxes(root: Path, faces: list[Annotation], csv: Path | None) -> list[np.ndarray]:
    """From `csv`, else the annotations, else `boxes.csv` or iBUG's files under `root`, else the points."""
    source: Path
    if not csv and any(face.box is not None for face in faces):
        return [extent(face.points) if face.box is None else face.box for face in faces]
    if csv or (root / "boxes.csv").exists():
        source, by_image = csv or root / "boxes.csv", collections.defaultdict(list)
        for row in read_box_csv(source):
            by_image[row.still.path.resolve()].append(row.box)
        found = [_nearest(by_image[face.still.path.resolve()], face.points) for face in faces]
    elif files := sorted(root.rglob("bounding_boxes_*.mat")):
        source = files[0].parent
        listed = {
            (file.stem.removeprefix("bounding_boxes_"), _bare_name(name)): box
            for file in files
            for name, box in read_ibug_boxes(file).items()
        }
        found = [
            listed.get((_ibug_folder(face.still.path), _bare_name(face.still.path.name))) for face in faces
        ]
    else:
        log.warning("%s has no boxes, so each face's box is made from its points", root)
        return boxes_from_points(np.stack([face.points for face in faces]))
    if missing := [face.still.path for face, box in zip(faces, found, strict=True) if box is None]:
        raise InputError(f"{source}: no box for {missing[0]} ({len(missing)} of {len(faces)} faces lack one)")
    return [box for box in found if box is not None]


def extent(points: np.ndarray) -> np.ndarray:
    return np.concatenate([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])


def is_extent(box: np.ndarray | None, points: np.ndarray) -> bool:
    """Whether the box says nothing that the points don't."""
    return box is None or np.allclose(box, extent(points), rtol=0, atol=1)


def fills_its_box(mean_shape: np.ndarray) -> bool:
    """Whether a model's face units are those of its points' extent, and not of a whole face around them."""
    return np.allclose(box_size(own := extent(mean_shape)), 1, atol=0.01) and np.allclose(
        own[:2], -own[2:], atol=0.01
    )


def _nearest(boxes: list[np.ndarray], points: np.ndarray) -> np.ndarray | None:
    return min(boxes, key=lambda box: np.abs(box - extent(points)).sum(), default=None)


def boxes_from_points(shapes: np.ndarray) -> list[np.ndarray]:
    """Takes their extents, grown to the size of a detector's box if the scheme has only the inner face."""
    boxes, scheme = [extent(points) for points in shapes], scheme_for(shapes)
    if not scheme.eyes:
        return boxes
    growth = np.nanmedian(
        _FACE_OVER_PUPILS * inter_pupil_distance(shapes, scheme) / list(map(box_size, boxes))
    )
    margin = (growth - 1) / 2 if growth > 1.1 else 0
    return [box + margin * np.concatenate([box[:2] - box[2:], box[2:] - box[:2]]) for box in boxes]


def _ibug_folder(image: Path) -> str:
    """The folder as the box files name it: LFPW's training and test sets reuse image names."""
    *_, parent, folder = (part.lower() for part in image.absolute().parent.parts)
    return f"{parent}_{folder}" if folder.endswith("set") else folder


def _bare_name(name: str) -> str:
    # One of IBUG's names has a space, which many copies of the set have lost.
    return Path(name).stem.replace(" ", "")


def fitted_box(shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Gives the box of the face that has these points, where `shape` is such points in face units."""
    factor, centre = fit_known(shape, points)
    return np.array([centre.real, centre.imag] * 2) + abs(factor) / 2 * np.array([-1, -1, 1, 1])


def in_units_of(mean_shape: np.ndarray, shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Takes points from the image to the face units in which `shape` lies upright on the mean shape."""
    factor, shift = fit_known(mean_shape, shape)
    moved = (points @ [1, 1j] - shift) / factor
    return np.stack([moved.real, moved.imag], axis=-1)
