"""What `predict` makes: its rows, and files that are named so that none collides with another or an input."""

import collections
import csv
import hashlib
import io
import itertools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.geometry.schemes import Scheme, apertures, opening
from facealign_jax.data.folders import SIGNATURE, caseless, relative_name, shortened
from facealign_jax.data.images import read_software
from facealign_jax.data.stills import Still
from facealign_jax.data.text_formats import format_pts
from facealign_jax.data.video import is_video, read_comment
from facealign_jax.photos.cutouts import Face

_DRAWING_MARK, _CHIP_MARK = ".landmarks", ".chip"
_LABEL = re.compile(r"(\.(face|frame|track)\d+)+$")
# A drawing keeps its photo's format if that is one of these.
_WITHOUT_EXIF, _COMMENT = (".bmp", ".pgm", ".ppm"), f"\n# {SIGNATURE}\n".encode()
_DRAWN_ALIKE = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", *_WITHOUT_EXIF)
_MAX_NAME_BYTES = 255


class FaceRow(NamedTuple):
    """A face, and where it is. `crop` is its chip's path, and the transform to that."""

    still: Still
    face: Face
    pixel_aspect: float = 1
    crop: tuple[Path, np.ndarray] | None = None


class JsonLines:
    header = b""

    def line(self, row: FaceRow) -> bytes:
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
        points = [f"{axis}{index}" for index in range(scheme.size) for axis in "xy"]
        place = ["frame", "track", "time"] if has_frames else []
        figures = ["box_x0", "box_y0", "box_x1", "box_y1", "confidence", "yaw", "pitch", "roll"]
        openings = [f"{name}_opening" for name in self._apertures]
        occlusion = [f"occlusion_{index}" for index in range(scheme.size)]
        self.header = _csv_line(["image", *points, *place, *figures, *openings, *occlusion])

    def line(self, row: FaceRow) -> bytes:
        still, face = row.still, row.face
        name, true_shape = relative_name(still.path, self._folder), face.points * [row.pixel_aspect, 1]
        name = name if name[0].isalnum() or name[0] in "./" else f"./{name}"  # never a spreadsheet's formula
        place = [still.frame, face.track, still.time] if self._has_frames else []
        figures = [*_rounded(face.box), round(face.confidence, 4), *_rounded(face.pose)]
        openings = [round(opening(true_shape, aperture), 4) for aperture in self._apertures.values()]
        occlusion = _rounded(face.occlusion) or [None] * len(face.points)
        return _csv_line([name, *_rounded(face.points.ravel()), *place, *figures, *openings, *occlusion])


def _csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="surrogateescape")


def _rounded(values: np.ndarray | None) -> Any:
    return None if values is None else values.astype(float).round(3).tolist()


class OutputNames:
    """The inputs' folders are mirrored. Inputs whose outputs could share a name keep their extensions."""

    def __init__(self, inputs: list[Path]) -> None:
        whole = {path: Path(os.path.abspath(path)) for path in inputs}
        levels = zip(*(path.parent.parts for path in whole.values()), strict=False)
        depth = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
        # On Windows, inputs on several drives get a folder for each.
        names = {
            path: Path(
                *(re.sub(r"\W", "", part) if part == full.anchor else part for part in full.parts[depth:])
            )
            for path, full in whole.items()
        }
        claims = collections.Counter(claim for name in set(names.values()) for claim in _claims(name))
        twins = collections.Counter(map(caseless, set(names.values())))

        def stem(name: Path) -> Path:
            if twins[caseless(name)] > 1:  # the output folder may not tell upper from lower case
                return name.with_name(f"{name.name}~{_digest(name)}")
            return name if any(claims[claim] > 1 for claim in _claims(name)) else name.with_suffix("")

        self._stems = {path: stem(name) for path, name in names.items()}
        self._inputs = {path.resolve() for path in inputs if _has_output_name(path)}

    def drawing(self, folder: Path, still: Still) -> Path:
        suffix = still.path.suffix if still.path.suffix.lower() in _DRAWN_ALIKE else ".png"
        is_whole_video = is_video(still.path) and still.frame is None
        return self._path(folder, still, _DRAWING_MARK + (".mp4" if is_whole_video else suffix))

    def chip(self, folder: Path, still: Still, label: str) -> Path:
        return self._path(folder, still, f"{label}{_CHIP_MARK}.png")

    def pts(self, folder: Path, still: Still, label: str) -> Path:
        return self._path(folder, still, f"{label}.pts")

    def _path(self, folder: Path, still: Still, ending: str) -> Path:
        stem = self._stems[still.path]
        ending = ("" if still.frame is None else f".frame{still.frame:06d}") + ending
        if len(os.fsencode(stem.name + ending)) > _MAX_NAME_BYTES:
            stem = stem.with_name(f"{shortened(stem.name)}~{_digest(stem)}")
        path = folder / f"{stem}{ending}"
        if self._inputs and path.resolve() in self._inputs:
            raise InputError(f"{path}: this input would be overwritten; write into another folder")
        return path


def face_label(index: int, track: int | None) -> str:
    """What tells a face's files from those of the others in its picture."""
    return f".track{track}" if track is not None else f".face{index + 1}" if index else ""


def is_output(path: Path) -> bool:
    """Whether this is one of our drawings or chips, and not a picture of the user's with such a name."""
    return _has_output_name(path) and _is_signed(path)


def check_own(path: Path) -> None:
    """Refuses to replace a picture or a video that we didn't make."""
    if path.exists() and not _is_signed(path):
        raise InputError(f"{path}: exists, and won't be overwritten, as it isn't our own; name a new place")


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Writes a picture with our signature, in place of nothing but another such."""
    check_own(path)
    kind, exif, encoded = Image.registered_extensions()[path.suffix.lower()], Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Software] = SIGNATURE
    options = {"quality": 95, "subsampling": 0} if kind == "JPEG" else {}
    Image.fromarray(pixels).save(encoded, kind, exif=exif, **options)
    content = encoded.getvalue()
    if path.suffix.lower() in _WITHOUT_EXIF:  # Netpbm has comments, and readers of BMP stop at the last pixel
        content = content + _COMMENT if kind == "BMP" else content[:2] + _COMMENT + content[3:]
    with replacing(path) as file:
        file.write(content)


def write_pts(path: Path, points: np.ndarray) -> None:
    text = format_pts(points).encode()
    if path.exists() and path.read_bytes() != text:
        raise InputError(f"{path}: exists, and won't be overwritten, as it may be an annotation")
    with replacing(path) as file:
        file.write(text)


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix.lower() in _WITHOUT_EXIF:
        content = path.read_bytes()
        return content.endswith(_COMMENT) or content.startswith(_COMMENT, 2)
    return attempt(read_comment if is_video(path) else read_software, path) == SIGNATURE


def _has_output_name(path: Path) -> bool:
    return path.stem.lower().endswith((_DRAWING_MARK, _CHIP_MARK))


def _claims(name: Path) -> set[str]:
    """What its outputs' names may start with, or be mistaken for: `a.face2.jpg` claims `a` too."""
    stem = caseless(name.with_suffix(""))
    labels = found[0].split(".")[1:] if (found := _LABEL.search(stem)) else []
    return {caseless(name), *(stem.rsplit(".", count)[0] for count in range(len(labels) + 1))}


def _digest(name: Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
