"""Drawing landmarks on a photo."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from facealign_jax.datasets.face_boxes import extent
from facealign_jax.media.pixels import to_rgb
from facealign_jax.media.stills import Photo, as_image
from facealign_jax.media.windows import box_size, cut_window
from facealign_jax.photos.cutouts import Face

VISIBLE = (0, 255, 90)
HIDDEN = (255, 40, 200)

_FRACTION_BITS = 4
_TILE_PX = 192
_TILES_ACROSS = 8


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
        box = extent(points)
        side = round(1.5 * max(*(box[2:] - box[:2]), 8))
        window = cut_window(image, box, side, context=0.1)
        tile = to_rgb(cv2.resize(window.pixels, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA))
        placed = (window.from_image(points) + 0.5) * _TILE_PX / side - 0.5
        _dots(tile, placed[1:], 1.3, VISIBLE)
        _dots(tile, placed[:1], 2.5, HIDDEN)
        tile[-14:] = 0
        cv2.putText(
            tile, ascii(caption[-28:])[1:-1], (2, _TILE_PX - 3), cv2.FONT_HERSHEY_PLAIN, 0.7, (255,) * 3
        )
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
