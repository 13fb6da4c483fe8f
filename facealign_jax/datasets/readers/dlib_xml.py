"""dlib's XML: `<image>`s of `<box>`es of `<part>`s. A part that some boxes lack is missing from those."""

import xml.etree.ElementTree as ET
from pathlib import Path

from facealign_jax.datasets.boxes import box_from_sizes
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, stated_size
from facealign_jax.datasets.readers.image_search import find_image
from facealign_jax.datasets.readers.point_names import (
    Label,
    as_text,
    natural_order,
    usual_spellings,
    without_strays,
)
from facealign_jax.datasets.text import read_text
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still


def recognises(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and "<part " in read_text(file).content


def read(listing: Path) -> Entries:
    try:
        root = ET.parse(listing).getroot()
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{listing}: not XML ({error})") from error
    usual = usual_spellings([list(map(_name, box.iter("part"))) for box in root.iter("box")])
    if not (names := sorted(set(usual.values()))):
        raise InputError(f"{listing}: not dlib's XML with <part>s")

    def annotation(image: ET.Element, box: ET.Element, where: str) -> Annotation:
        parts = {usual[_name(part)]: (part.get("x", ""), part.get("y", "")) for part in box.iter("part")}
        if len(parts) < len(box.findall("part")):
            raise InputError(f"{where}: two parts have the same name")
        points = checked_points([parts.get(name, ("nan", "nan")) for name in names], where)
        corners = box_from_sizes([box.get(name) for name in ("left", "top", "width", "height")], where)
        size = stated_size(image.get("width"), image.get("height"))
        # dlib counts both the first and the last pixel in a box's width.
        corners[2:] -= 1
        still = Still(find_image(listing, image.get("file", ""), where))
        return Annotation(still, points, where, corners, size, names=tuple(map(as_text, names)))

    yield from without_strays(
        attempt(annotation, image, box, f"{listing}, box {number} of {image.get('file')}")
        for image in root.iter("image")
        for number, box in enumerate(image.iter("box"), 1)
        if box.find("part") is not None and box.get("ignore") != "1"
    )


def _name(part: ET.Element) -> Label:
    return natural_order(part.get("name", ""))
