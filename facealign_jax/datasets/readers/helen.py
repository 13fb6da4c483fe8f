"""HELEN's text files: the image's name without its extension, then one `x , y` line a point."""

import re
from pathlib import Path

from facealign_jax.datasets.images import image_files
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, text_lines
from facealign_jax.errors import InputError, attempt

_POINT = re.compile(r"([-+.\deE]+|nan)\s*,\s*([-+.\deE]+|nan)", re.IGNORECASE)


def recognises(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return any(_POINT.fullmatch(line.strip()) for line in text.read(1000).splitlines())


def read(folder: Path, files: list[Path]) -> Entries:
    """The images may be anywhere in the folder or, if it has none, in its parent: HELEN ships them apart."""
    found = image_files(folder) or image_files(folder.absolute().parent)
    images = {key: image for image in found for key in (image.stem, image.name)}

    def annotation(file: Path) -> Annotation:
        (first, name), *lines = text_lines(file)
        if name not in images:
            raise InputError(f"{file}, line {first}: no image named {name[:80]!r}")
        points = []
        for number, line in lines:
            if not (point := _POINT.fullmatch(line)):
                raise InputError(f"{file}, line {number}: expected `x , y`, not {line[:40]!r}")
            points.append(point.groups())
        return Annotation(images[name], checked_points(points, file), str(file))

    return (attempt(annotation, file) for file in files)
