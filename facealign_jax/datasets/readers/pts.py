"""iBUG's `.pts` files: a header, then one 1-based `x y` line a point, in braces."""

import re
from pathlib import Path

import numpy as np

from facealign_jax.datasets.images import image_files
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, text_lines
from facealign_jax.errors import InputError, attempt


def read(folder: Path, files: list[Path]) -> Entries:
    """`a.pts` belongs to `a.jpg`, as do `a.jpg.pts` and, for further faces, `a.face2.pts` or `a_2.pts`."""
    images = {key: image for image in image_files(folder) for key in (image.with_suffix(""), image)}

    def annotation(file: Path) -> Annotation:
        shared = file.with_name(re.sub(r"(?<=.)(\.face|_)\d+$", "", file.stem))
        if not (image := images.get(file.with_suffix("")) or images.get(shared)):
            raise InputError(f"{file}: no image of the same name beside it")
        return Annotation(image, read_pts(file), str(file))

    return (attempt(annotation, file) for file in files)


def read_pts(path: Path) -> np.ndarray:
    """0-based `[points, 2]`. The header and the braces may be missing."""
    points, declared = [], None
    for number, line in text_lines(path):
        if header := re.match(r"(version|n_points)\s*:\s*(\d*)", line, re.IGNORECASE):
            declared = int(header[2]) if header[1].lower() == "n_points" and header[2] else declared
        elif values := line.strip("{} \t").split():
            try:
                x, y = map(float, values)
            except ValueError:
                raise InputError(f"{path}, line {number}: expected `x y`, not {line[:40]!r}") from None
            points.append((x, y))
    if declared not in (None, len(points)):
        raise InputError(f"{path}: the header says {declared} points, but there are {len(points)}")
    return checked_points(points, path) - 1


def format_pts(points: np.ndarray) -> str:
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points.tolist())
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"
