"""Whole photos with a box around every face, as a detector learns from them."""

import collections
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.boxes import read_box_csv
from facealign_jax.datasets.readers import plain_csv
from facealign_jax.datasets.tables import TABLE_SUFFIXES, read_table
from facealign_jax.errors import InputError
from facealign_jax.media.stills import Still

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
    return listing if is_table and not plain_csv.recognises(listing) else None


def read_boxed_photos(listing: Path) -> list[BoxedPhoto]:
    """Reads a box file, which may have a column `ignore`."""
    table, faces = read_table(listing), collections.defaultdict(list)
    for row, face in zip(table.rows, read_box_csv(listing), strict=True):
        flag = table.texts(row, ["ignore"])[0].lower() if table.has("ignore") else ""
        if flag not in _IGNORED + _COUNTED:
            raise InputError(f"{row.where}: ignore must be 0 or 1, not {flag[:40]!r}")
        faces[face.still].append((face.box, flag in _COUNTED))
    return [BoxedPhoto(still, *map(np.array, zip(*own, strict=True))) for still, own in faces.items()]
