"""What every reader gives, and the checks that they share."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.media.stills import Still


class Annotation(NamedTuple):
    """One face as its file has it, in 0-based pixels.

    Attributes:
        points: NaN where a point is missing.
        where: The file and line, for messages.
        image_size: The width and height that the annotating tool saw, if the format says.
        covered: Which points something covers, if the file says.
    """

    still: Still
    points: np.ndarray
    where: str
    box: np.ndarray | None = None
    image_size: tuple[float, float] | None = None
    covered: np.ndarray | None = None


Entries = Iterator[Annotation | InputError]


def checked_points(values: Any, where: object) -> np.ndarray:
    """`[points, 2]` from x and y in turn. NaN, and the customary (−1, −1), mark a missing point."""
    try:
        points = np.array(values, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise InputError(f"{where}: the points must be numbers, an x and a y each") from None
    if len(halves := np.flatnonzero(np.isnan(points).sum(1) == 1)):
        raise InputError(f"{where}: point {halves[0]} has only one of its x and y")
    points[(points == -1).all(1)] = np.nan
    known = points[~np.isnan(points[:, 0])]
    if len(points) < 3 or np.any(np.abs(known) > 1e6):
        raise InputError(f"{where}: needs at least three finite points, in pixels")
    if len(known) == len(points) and np.any(np.ptp(known, axis=0) < 1):
        raise InputError(f"{where}: the points must span an area, in pixels")
    return points


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """An image's size as a list gives it. Tools that don't know it write 0 or nothing."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if min(size) > 0 else None


def natural_order(label: str) -> tuple[str | int, ...]:
    """A point's label as text and numbers in turn, so that 2 is 02 and sorts before 10."""
    pieces = re.split(r"(\d+)", label.strip())
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces))
