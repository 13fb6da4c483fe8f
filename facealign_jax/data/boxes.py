"""Box files: tables such as `image,x0,y0,x1,y1`, and iBUG's MATLAB files."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.data.stills import Still
from facealign_jax.data.tables import Row, Table, read_table

_CORNERS = (("x0", "y0"), ("x1", "y1"), ("xmin", "ymin"), ("left", "top"), ("x", "y"))
# Opposite corners come first: beside those, `width` and `height` are the image's.
_BOX_COLUMNS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
    *((*corner, *sizes) for sizes in (("w", "h"), ("width", "height")) for corner in _CORNERS),
)


class BoxRow(NamedTuple):
    still: Still
    box: np.ndarray
    where: str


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
    table = read_table(path)
    if not (columns := box_columns(table)):
        if len(point_numbers(table.columns)) > 2:
            raise InputError(f"{path}: it has more than two x and y, so these are points and not boxes")
        raise InputError(f"{path}: the header must name the columns of a box, such as x0,y0,x1,y1 or x,y,w,h")

    def parse(row: Row) -> BoxRow:
        image = Path(os.path.normpath(path.parent / table.image_name(row)))
        return BoxRow(table.still(row, image), row_box(table, row, columns), row.where)

    return list(map(parse, table.rows))


def box_columns(table: Table) -> list[str]:
    """The four columns that hold a box, or none. Numbered ones count only if they can't be points."""
    points = [f"x{number}" for number in point_numbers(table.columns)]
    choices = ([prefix + name for name in names] for prefix in ("box", "bbox", "") for names in _BOX_COLUMNS)
    usable = (names for names in choices if len(points) < 3 or names[0] not in points)
    return next((names for names in usable if table.has(*names)), [])


def row_box(table: Table, row: Row, columns: list[str]) -> np.ndarray:
    is_size = columns[2].endswith(("w", "width"))
    return (box_from_sizes if is_size else checked_box)(table.numbers(row, columns), row.where)


def point_numbers(columns: list[str]) -> list[int]:
    """The numbers of the columns `x0`, `y0`, `x1` and so on."""
    return sorted({int(name[1:]) for name in columns if re.fullmatch(r"[xy]\d+", name)})


def read_ibug_boxes(path: Path) -> dict[str, np.ndarray]:
    """The detector's boxes in one `bounding_boxes_*.mat`, by image name."""
    import scipy.io  # slow to import, and `predict` has no use for it

    try:
        rows = np.atleast_1d(scipy.io.loadmat(path, simplify_cells=True)["bounding_boxes"])
        # Reversed, so that the first row wins: IBUG's file goes on with rows of another set.
        return {row["imgName"]: checked_box(row["bb_detector"] - 1, path) for row in rows[::-1]}
    except (KeyError, OSError, TypeError, ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path}: not one of iBUG's box files ({error})") from error
