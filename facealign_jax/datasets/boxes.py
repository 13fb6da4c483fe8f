"""Box files: `image,x0,y0,x1,y1` as CSV, and iBUG's MATLAB files."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.datasets.csv_files import csv_rows, row_values
from facealign_jax.errors import InputError

_COLUMNS = ("image", "x0", "y0", "x1", "y1")


class BoxRow(NamedTuple):
    image: Path
    box: np.ndarray


def checked_box(values: Any, where: object) -> np.ndarray:
    """The values as a box. `where` begins the message if they aren't one."""
    try:
        box = np.array(values, np.float64).reshape(4)
    except (TypeError, ValueError):
        raise InputError(f"{where}: a box is four numbers, x0, y0, x1, y1, not {values}") from None
    if not (np.all(np.abs(box) < 1e6) and np.all(box[2:] - box[:2] >= 1)):
        raise InputError(f"{where}: bad box {box.tolist()}: it needs x0 < x1 and y0 < y1, in pixels")
    return box


def box_from_sizes(values: Any, where: object) -> np.ndarray:
    """As `checked_box`, from `x, y, width, height`."""
    try:
        x, y, width, height = map(float, values)
    except (TypeError, ValueError):
        raise InputError(f"{where}: a box is four numbers, x, y, width, height, not {values}") from None
    return checked_box([x, y, x + width, y + height], where)


def check_box_in_image(box: np.ndarray, image: np.ndarray, where: object) -> None:
    height, width = image.shape[:2]
    if np.any(box[2:] < 0) or box[0] > width - 1 or box[1] > height - 1:
        raise InputError(f"{where}: the box {box.tolist()} is outside the {width} x {height} image")


def read_box_csv(path: Path) -> list[BoxRow]:
    """The rows of a box file. Its image paths are relative to the file."""
    header, rows = csv_rows(path)
    if any(header.count(name) != 1 for name in _COLUMNS):
        raise InputError(f"{path}: the first line must name the columns {','.join(_COLUMNS)}, with commas")
    if "x2" in header and "y2" in header:
        raise InputError(f"{path}: the columns go on to x2 and y2, so these are points and not boxes")

    def parse(cells: list[str], where: str) -> BoxRow:
        name, *values = row_values(header, cells, _COLUMNS, where)
        return BoxRow(
            Path(os.path.normpath(path.parent / name.replace("\\", "/"))), checked_box(values, where)
        )

    return [parse(cells, f"{path}, line {line}") for line, cells in rows]


def read_ibug_boxes(path: Path) -> dict[str, np.ndarray]:
    """The detector's boxes in one `bounding_boxes_*.mat`, by image name."""
    import scipy.io  # slow to import, and `predict` has no use for it

    try:
        rows = np.atleast_1d(scipy.io.loadmat(path, simplify_cells=True)["bounding_boxes"])
        # Reversed, so that the first row wins: IBUG's file goes on with rows of another set.
        return {row["imgName"]: checked_box(row["bb_detector"] - 1, path) for row in rows[::-1]}
    except (KeyError, OSError, TypeError, ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path}: not one of iBUG's box files ({error})") from error
