"""iBUG's `.pts` files: a header, then one 1-based `x y` line a point, in braces."""

import re
from pathlib import Path

import numpy as np

from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points
from facealign_jax.datasets.readers.image_search import ImagesByName
from facealign_jax.datasets.text import text_lines
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still


def recognises(file: Path) -> bool:
    return file.suffix.lower() == ".pts"


def read(folder: Path, files: list[Path]) -> Entries:
    """`a.pts` belongs to `a.jpg`, as do `a.jpg.pts` and, for further faces, `a.face2.pts` or `a_2.pts`."""
    images, folders = ImagesByName(folder), dict[Path, Path]()

    def still(file: Path) -> Still:
        if image := images.find(file, file.stem, re.sub(r"(?<=.)(\.face|_)\d+$", "", file.stem)):
            return Still(image)
        page = re.fullmatch(r"(.+)\.frame(\d+)(\.face\d+)?", file.stem)
        if page and (image := images.find(file, page[1])):
            return Still(image, int(page[2]))
        raise InputError(f"{file}: no image of the same name beside it")

    def annotation(file: Path) -> Annotation:
        found = still(file)
        if (other := folders.setdefault(found.path, file.parent)) != file.parent:  # one may hold predictions
            raise InputError(f"{file}: {found.path.name} has .pts files in {other} too; move one set away")
        return Annotation(found, read_pts(file), str(file))

    return (attempt(annotation, file) for file in files)


def read_pts(path: Path) -> np.ndarray:
    """0-based `[points, 2]`. The header and both braces may be missing."""
    points, declared, lines = [], None, text_lines(path)
    for number, line in lines:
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
    if any("{" in line for _, line in lines) and "}" not in lines[-1][1]:
        raise InputError(f"{path}: seems cut off, as it lacks its closing brace")
    return checked_points(points, path) - 1


def format_pts(points: np.ndarray) -> str:
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points.tolist())
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"
