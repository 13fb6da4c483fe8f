"""What every reader gives, and the checks that they share."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.errors import InputError


class Annotation(NamedTuple):
    """One face as its file has it, in 0-based pixels.

    Attributes:
        points: NaN where a point is missing.
        where: The file and line, for messages.
        image_size: The width and height that the annotating tool saw, if the format says.
    """

    image: Path
    points: np.ndarray
    where: str
    box: np.ndarray | None = None
    image_size: tuple[float, float] | None = None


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


def find_image(listing: Path, name: str, where: object, *folders: str) -> Path:
    """A listed image: beside the list, or in one of the `folders` beside it or up to two levels above."""
    name = name.strip().replace("\\", "/")
    places = [f"{'../' * level}{folder}" for folder in folders for level in range(3)]
    for place in (".", *places):
        if os.path.isfile(image := os.path.normpath(listing.parent / place / name)):
            return Path(image)
    raise InputError(f"{where}: no image {name!r} beside the list")


def text_lines(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that aren't blank."""
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not text in UTF-8; save it as that")
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
