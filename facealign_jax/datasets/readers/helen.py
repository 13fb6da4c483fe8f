"""HELEN's text files: the image's name without its extension, then one `x , y` line a point."""

import re
from pathlib import Path

from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points
from facealign_jax.datasets.readers.image_search import ImagesByName
from facealign_jax.datasets.text import read_text, text_lines
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still

_POINT = re.compile(r"([-+.\deE]+|nan)\s*,\s*([-+.\deE]+|nan)", re.IGNORECASE)


def recognises(file: Path) -> bool:
    lines = read_text(file, 1000).content.splitlines() if file.suffix.lower() == ".txt" else []
    return any(_POINT.fullmatch(line.strip()) for line in lines)


def read(folder: Path, files: list[Path]) -> Entries:
    images = ImagesByName(folder)

    def annotation(file: Path) -> Annotation:
        (first, name), *lines = text_lines(file)
        if not (image := images.find(file, name)):
            raise InputError(f"{file}, line {first}: no image named {name[:80]!r}")
        points = []
        for number, line in lines:
            if not (point := _POINT.fullmatch(line)):
                raise InputError(f"{file}, line {number}: expected `x , y`, not {line[:40]!r}")
            points.append(point.groups())
        return Annotation(Still(image), checked_points(points, file), str(file))

    return (attempt(annotation, file) for file in files)
