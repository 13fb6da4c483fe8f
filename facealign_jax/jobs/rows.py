"""The rows that `predict` writes, one a face: as JSON lines, or as the CSV that training reads."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.files import relative_name
from facealign_jax.geometry.openings import apertures, opening
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.media.stills import Still
from facealign_jax.photos.cutouts import Face


class Row(NamedTuple):
    """A face, and where it is. `crop` is its chip's path, and the transform to that."""

    still: Still
    face: Face
    pixel_aspect: float = 1
    crop: tuple[Path, np.ndarray] | None = None


class JsonLines:
    header = b""

    def line(self, row: Row) -> bytes:
        still, face = row.still, row.face
        values = {
            "image": str(still.path),
            "box": _rounded(face.box),
            "points": _rounded(face.points),
            "confidence": round(face.confidence, 4),
            "occlusion": _rounded(face.occlusion),
            "pose": _rounded(face.pose),
        }
        place = {"frame": still.frame, "track": face.track, "time": still.time}
        values |= {key: value for key, value in place.items() if value is not None}
        if row.crop:
            values |= {"crop": str(row.crop[0]), "crop_transform": row.crop[1].tolist()}
        return f"{json.dumps(values)}\n".encode()


class Csv:
    """The image and the points, and then further named columns."""

    def __init__(self, path: Path, scheme: Scheme, has_frames: bool) -> None:
        self._folder, self._apertures, self._has_frames = path.parent, apertures(scheme), has_frames
        self.header = _csv_line(
            [
                "image",
                *(f"{axis}{index}" for index in range(scheme.size) for axis in "xy"),
                *(("frame", "track", "time") if has_frames else ()),
                *("box_x0", "box_y0", "box_x1", "box_y1", "confidence", "yaw", "pitch", "roll"),
                *(f"{name}_opening" for name in self._apertures),
                *(f"occlusion_{index}" for index in range(scheme.size)),
            ]
        )

    def line(self, row: Row) -> bytes:
        still, face = row.still, row.face
        name, true_shape = relative_name(still.path, self._folder), face.points * [row.pixel_aspect, 1]
        return _csv_line(
            [
                name
                if name[0].isalnum() or name[0] in "./"
                else f"./{name}",  # never a spreadsheet's formula
                *_rounded(face.points.ravel()),
                *((still.frame, face.track, still.time) if self._has_frames else ()),
                *(*_rounded(face.box), round(face.confidence, 4), *_rounded(face.pose)),
                *(round(opening(true_shape, aperture), 4) for aperture in self._apertures.values()),
                *(_rounded(face.occlusion) or [None] * len(face.points)),
            ]
        )


def _csv_line(cells: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="surrogateescape")


def _rounded(values: np.ndarray | None) -> Any:
    return None if values is None else values.astype(float).round(3).tolist()
