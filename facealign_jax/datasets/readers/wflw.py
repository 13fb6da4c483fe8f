"""WFLW's lists. A line has 98 points, a box as corners, six attributes, and the image's path."""

import re
from pathlib import Path

from facealign_jax.datasets.boxes import checked_box
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points
from facealign_jax.datasets.readers.image_search import find_image
from facealign_jax.datasets.text import read_text, text_lines
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still

_COORDINATES = 2 * 98
_NUMBERS = _COORDINATES + 4 + 6


def recognises(file: Path) -> bool:
    # That folder repeats the test list, and parts of it by attribute.
    if file.suffix.lower() != ".txt" or file.parent.name == "list_98pt_test":
        return False
    return bool(re.match(r"\s*([-.\d]+[ \t]+){20}", read_text(file, 1000).content))


def read(listing: Path) -> Entries:
    def annotation(line: str, where: str) -> Annotation:
        *numbers, name = line.split(maxsplit=_NUMBERS)
        if len(numbers) != _NUMBERS:
            raise InputError(f"{where}: a WFLW line has {_NUMBERS} numbers and a path, not {len(numbers)}")
        points, box = numbers[:_COORDINATES], numbers[_COORDINATES : _COORDINATES + 4]
        image = Still(find_image(listing, name, where, "WFLW_images"))
        return Annotation(image, checked_points(points, where), where, checked_box(box, where))

    return (attempt(annotation, line, f"{listing}, line {number}") for number, line in text_lines(listing))
