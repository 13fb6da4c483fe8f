"""Pictures of faces: upright chips, drawings of their landmarks, and contact sheets."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import box_size, known_extent
from facealign_jax.core.geometry.chips import CHIP_PX, MAX_CHIP_PX, chip_template, five_points
from facealign_jax.core.geometry.schemes import BUILT_IN, Scheme
from facealign_jax.core.geometry.similarity import as_complex, fit_known
from facealign_jax.data.pixels import cut_window, to_rgb
from facealign_jax.data.stills import Photo, as_image
from facealign_jax.photos.cutouts import Face

VISIBLE = (0, 255, 90)
HIDDEN = (255, 40, 200)

_FRACTION_BITS = 4
_TILE_PX = 192
_TILES_ACROSS = 8


class Chip(NamedTuple):
    """8-bit pixels, black past the photo's border, and the `[2, 3]` matrix from photo to chip coordinates."""

    pixels: np.ndarray
    transform: np.ndarray


def chip(
    photo: Photo,
    points: ArrayLike,
    size: int = CHIP_PX,
    scheme: Scheme | None = None,
    convention: str = "scaled",
) -> Chip:
    """The face with these points, `size` px square.

    `scheme` is the model's, and needed only for your own. The `convention` says how ArcFace's 112 px template
    fits other sizes: `"scaled"` with the chip, or as `"insightface"` has it.
    """
    shape = np.asarray(points, float)
    groups = five_points(scheme or BUILT_IN.get(len(shape), Scheme(len(shape))))
    source = as_complex(np.stack([shape[list(group)].mean(0) for group in groups]))
    target = as_complex(chip_template(size, convention))
    if not source.std() > 0.1:
        raise InputError("a chip needs finite points that span an area")
    factor, shift = fit_known(source, target)
    transform = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])

    # A large face is warped at about its own size and then averaged down, which doesn't alias.
    fine = min(math.ceil(1 / abs(factor) - 0.25), 2 * MAX_CHIP_PX // size) or 1
    to_fine = fine * transform + [0, 0, (fine - 1) / 2]
    warped = cv2.warpAffine(as_image(photo), to_fine, (fine * size, fine * size))
    return Chip(cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA), transform)


def draw(photo: Photo, faces: Iterable[Face]) -> np.ndarray:
    """An 8-bit RGB copy of the photo with the faces' points: green, or magenta if probably hidden.

    A face that has a track gets its number above it.
    """
    drawing = to_rgb(as_image(photo)).copy()
    for face in faces:
        hidden = np.zeros(len(face.points), bool) if face.occlusion is None else face.occlusion > 0.5
        for points, colour in ((face.points[~hidden], VISIBLE), (face.points[hidden], HIDDEN)):
            _dots(drawing, points, max(1, box_size(face.box) / 100), colour)
        if face.track is not None:
            _label(drawing, str(face.track), face.box)
    return drawing


def contact_sheet(faces: Iterable[tuple[np.ndarray, np.ndarray, str]]) -> np.ndarray:
    """A grid of faces from `(image, points, caption)`. Point 0 is magenta, which shows a mirrored order."""
    tiles = []
    for image, points, caption in faces:
        box = known_extent(points)
        side = round(1.5 * max(*(box[2:] - box[:2]), 8))
        window = cut_window(image, box, side, context=0.1)
        tile = to_rgb(cv2.resize(window.pixels, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA))
        placed = (window.from_image(points) + 0.5) * _TILE_PX / side - 0.5
        _dots(tile, placed[1:], 1.3, VISIBLE)
        _dots(tile, placed[:1], 2.5, HIDDEN)
        tile[-14:] = 0
        text = ascii(caption[-28:])[1:-1]
        cv2.putText(tile, text, (2, _TILE_PX - 3), cv2.FONT_HERSHEY_PLAIN, 0.7, (255,) * 3)
        tiles.append(tile)
    across = min(len(tiles), _TILES_ACROSS)
    tiles += [0 * tiles[0]] * (-len(tiles) % across)
    return np.vstack([np.hstack(tiles[start : start + across]) for start in range(0, len(tiles), across)])


def _label(drawing: np.ndarray, text: str, box: np.ndarray) -> None:
    """Writes on a black tag above the box's corner, or as near as the picture allows."""
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(0.4, box_size(box) / 160)
    thickness = math.ceil(1.5 * scale)
    size = np.add(cv2.getTextSize(text, font, scale, thickness)[0], 4 * thickness)
    corner = np.clip(box[:2] - [0, 1.5 * size[1]], 0, np.maximum(drawing.shape[1::-1] - size, 0)).astype(int)
    cv2.rectangle(drawing, corner.tolist(), (corner + size).tolist(), (0, 0, 0), cv2.FILLED)
    start = corner + np.array([2 * thickness, size[1] - 2 * thickness])
    cv2.putText(drawing, text, start.tolist(), font, scale, (255, 255, 255), thickness, cv2.LINE_AA)


def _dots(drawing: np.ndarray, points: np.ndarray, radius: float, colour: tuple[int, int, int]) -> None:
    unit = 2**_FRACTION_BITS
    for x, y in (unit * points[np.isfinite(points).all(1)]).round().astype(int).tolist():
        cv2.circle(drawing, (x, y), round(unit * radius), colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
