"""What every reader gives, and the checks that they share."""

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
        names: The points' names, if the file has any.
        shift: What was added to the file's coordinates because its tool has pixel corners at integers.
    """

    still: Still
    points: np.ndarray
    where: str
    box: np.ndarray | None = None
    image_size: tuple[float, float] | None = None
    covered: np.ndarray | None = None
    names: tuple[str, ...] = ()
    shift: float = 0.0


Entries = Iterator[Annotation | InputError]

# As both x and y, these stand for a missing point, as all numbers up to 0 do.
_PLACEHOLDERS = (9999, 99999, 999999)


def checked_points(values: Any, where: object) -> np.ndarray:
    """`[points, 2]` from x and y in turn. NaN marks a missing point, and so do (0, 0), (−1, −1) and their like."""
    try:
        points = np.array(values, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise InputError(f"{where}: the points must be numbers, an x and a y each") from None
    if len(halves := np.flatnonzero(np.isnan(points).sum(1) == 1)):
        raise InputError(f"{where}: point {halves[0]} has only one of its x and y")
    x, y = points.T
    points[(x == y) & np.isfinite(x) & ((x <= 0) | np.isin(x, _PLACEHOLDERS))] = np.nan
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
