"""The pictures that scenes are made of, held in memory, and their faces' regions.

Each data set draws its boxes in its own way, and none gives a roll, so the bundled aligner labels the regions.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from tqdm import tqdm

from facealign_jax.core.batching import map_in_batches, per_sample
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import box_size
from facealign_jax.data.boxes import check_box_in_image, read_box_csv
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.data.pixels import cut_window, shrink, to_rgb
from facealign_jax.data.stills import Still, as_image
from facealign_jax.data.tables import TABLE_SUFFIXES, read_table
from facealign_jax.data.text_formats import is_point_table
from facealign_jax.data.threads import map_ahead
from facealign_jax.detector.networks import region_of
from facealign_jax.model.files import load_aligner
from facealign_jax.model.prediction import Model, head_pose, predict

# The longest side at which a photo is kept, and a lone face's box and surroundings.
_PHOTO_PX, _BOX_PX, _CONTEXT = 512, 52, 2.0
# The aligner's window, and the confidence from which its label is believed.
_WINDOW_PX, _BELIEVED = 192, 0.2
_PROFILE_YAW = 55


_IGNORED, _COUNTED = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no")


class BoxedPhoto(NamedTuple):
    """`counted` tells which of the `[faces, 4]` boxes have to be found. The others count neither way."""

    still: Still
    boxes: np.ndarray
    counted: np.ndarray


def box_listing(path: Path) -> Path | None:
    """Gives the box file that the path is, or has as `faces.csv`, or nothing if it is no such data set."""
    listing = path / "faces.csv" if path.is_dir() else path
    is_table = listing.suffix.lower() in TABLE_SUFFIXES and listing.is_file()
    return listing if is_table and not is_point_table(listing) else None


def read_boxed_photos(listing: Path) -> list[BoxedPhoto]:
    """Reads a box file, which may have a column `ignore`."""
    table, faces = read_table(listing), collections.defaultdict(list)
    for row, face in zip(table.rows, read_box_csv(listing), strict=True):
        flag = table.texts(row, ["ignore"])[0].lower() if table.has("ignore") else ""
        if flag not in _IGNORED + _COUNTED:
            raise InputError(f"{row.where}: ignore must be 0 or 1, not {flag[:40]!r}")
        faces[face.still].append((face.box, flag in _COUNTED))
    return [BoxedPhoto(still, *map(np.array, zip(*own, strict=True))) for still, own in faces.items()]


class Picture(NamedTuple):
    """RGB pixels, the `[faces, 4]` regions in them, which of those have to be found, and if one is a profile."""

    pixels: np.ndarray
    regions: np.ndarray
    counted: np.ndarray
    has_profile: bool = False


class Pictures(NamedTuple):
    """Whole `photos`, in which every face is known, and lone `faces` to paste over them."""

    photos: list[Picture]
    faces: list[Picture]


class _Unlabelled(NamedTuple):
    """A picture whose regions are still its boxes, and the aligner's window and box for each."""

    picture: Picture
    windows: list[tuple[np.ndarray, np.ndarray]]


def load_photos(photos: Sequence[BoxedPhoto]) -> list[Picture]:
    """Loads the photos of one data set."""

    def load(photo: BoxedPhoto) -> _Unlabelled:
        image = to_rgb(as_image(photo.still))
        for box in photo.boxes:
            check_box_in_image(box, image, photo.still)
        return _unlabelled(image, photo.boxes, photo.counted, _PHOTO_PX)

    return _labelled(map_ahead(load, photos), len(photos))


def load_faces(faces: Sequence[AnnotatedFace]) -> list[Picture]:
    """Cuts out the faces of one landmark set, whose photos may have other faces that nobody labelled."""

    def load(face: AnnotatedFace) -> _Unlabelled:
        image, side = to_rgb(as_image(face.still)), box_size(face.box)
        check_box_in_image(face.box, image, face.where)
        centre = (face.box[:2] + face.box[2:]) / 2
        reach = _CONTEXT * side / 2
        left, top, right, bottom = np.r_[centre - reach, centre + reach].astype(int)
        corner = np.clip([left, top], 0, np.array(image.shape[1::-1]) - 1)
        cut = image[corner[1] : max(bottom, corner[1] + 1), corner[0] : max(right, corner[0] + 1)]
        boxes = face.box[None] - np.tile(corner, 2)
        return _unlabelled(cut, boxes, np.ones(1, bool), max(cut.shape[:2]) * _BOX_PX / side)

    return _labelled(map_ahead(load, faces), len(faces))


def _unlabelled(image: np.ndarray, boxes: np.ndarray, counted: np.ndarray, long_side: float) -> _Unlabelled:
    pixels = np.array(shrink(image, long_side))
    shrunk = (boxes + 0.5) * np.tile(np.divide(pixels.shape[1::-1], image.shape[1::-1]), 2) - 0.5
    regions = [(*(box[:2] + box[2:]) / 2, box_size(box), 0) for box in shrunk]
    windows = [(cut_window(image, box, _WINDOW_PX, 1.6), box) for box in boxes[counted]]
    picture = Picture(pixels, np.reshape(regions, (-1, 4)), counted)
    return _Unlabelled(picture, [(window.pixels, window.from_image(box)) for window, box in windows])


def _labelled(unlabelled: Iterable[_Unlabelled], count: int) -> list[Picture]:
    """Moves each box to the aligner's region or, where that is unsure, by the set's usual move."""
    pictures, labels, aligner = [], [np.zeros((0, 6))], load_aligner()
    stream = iter(tqdm(unlabelled, "labelling", count, leave=False, disable=None))
    while chunk := list(itertools.islice(stream, 512)):
        pictures += [each.picture for each in chunk]
        if windows := [window for each in chunk for window in each.windows]:
            rows = tuple(map(np.stack, zip(*windows, strict=True)))
            labels.append(map_in_batches(_label, aligner, rows))
    moves, believed = np.concatenate(labels)[:, :5], np.concatenate(labels)[:, 5] > _BELIEVED
    usual = np.median(moves[believed], axis=0) if believed.any() else np.array([0, 0, 1, 0, 0])
    remaining = iter(np.where(believed[:, None], moves, usual))

    def move(picture: Picture) -> Picture:
        own = np.reshape([next(remaining) if counted else usual for counted in picture.counted], (-1, 5))
        centres, sides = picture.regions[:, :2], picture.regions[:, 2:3]
        regions = np.column_stack([centres + sides * own[:, :2], sides * own[:, 2:3], own[:, 3]])
        return picture._replace(regions=regions, has_profile=any(abs(own[:, 4]) > _PROFILE_YAW))

    return list(map(move, pictures))


@per_sample
def _label(aligner: Model, inputs: tuple[Array, Array]) -> Array:
    """Gives the face's region, in sides of the box and from its centre, then its yaw and the confidence."""
    window, box = inputs
    face = predict(aligner, window, box)
    points = (face.points - (box[None, :2] + box[None, 2:]) / 2) / jnp.sqrt((box[2:] - box[:2]).prod())
    yaw, _, roll = head_pose(aligner, face.points)
    return jnp.stack([*region_of(points, jnp.radians(roll)), yaw, face.confidence])
