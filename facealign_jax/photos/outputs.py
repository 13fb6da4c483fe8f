"""The files that `predict` makes for each input, named so that none collides with another or with an input."""

import collections
import os
from pathlib import Path

import numpy as np
from PIL import Image

from facealign_jax.datasets.images import HEIC_SUFFIXES, IMAGE_SUFFIXES
from facealign_jax.datasets.readers.pts import format_pts
from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.photos.video import VIDEO_SUFFIXES

_DRAWING_MARK, _CHIP_MARK = ".landmarks", ".chip"


class OutputNames:
    """The inputs' folders are mirrored, and inputs that differ only in their extension keep it."""

    def __init__(self, inputs: list[Path]) -> None:
        absolute = {path: Path(os.path.abspath(path)) for path in inputs}
        root = os.path.commonpath([path.parent for path in absolute.values()])
        uses = collections.Counter(str(path.with_suffix("")).lower() for path in set(absolute.values()))
        self._stems = {
            path: (
                whole if uses[str(whole.with_suffix("")).lower()] > 1 else whole.with_suffix("")
            ).relative_to(root)
            for path, whole in absolute.items()
        }
        self._inputs = {path.resolve() for path in inputs if is_output(path)}

    def drawing(self, folder: Path, source: Path) -> Path:
        suffix = source.suffix.lower()
        writable = suffix in IMAGE_SUFFIXES and suffix not in HEIC_SUFFIXES
        extension = ".mp4" if suffix in VIDEO_SUFFIXES else source.suffix if writable else ".png"
        return self._path(folder, source, _DRAWING_MARK + extension)

    def chip(self, folder: Path, source: Path, frame: int | None, index: int) -> Path:
        return self._path(folder, source, f"{_label(frame, index)}{_CHIP_MARK}.png")

    def pts(self, folder: Path, source: Path, frame: int | None, index: int) -> Path:
        return self._path(folder, source, f"{_label(frame, index)}.pts")

    def _path(self, folder: Path, source: Path, ending: str) -> Path:
        path = folder / f"{self._stems[source]}{ending}"
        if self._inputs and path.resolve() in self._inputs:
            raise InputError(f"{path}: this input would be overwritten; write into another folder")
        return path


def is_output(path: Path) -> bool:
    return path.stem.endswith((_DRAWING_MARK, _CHIP_MARK))


def write_image(path: Path, pixels: np.ndarray) -> None:
    options = {"quality": 95, "subsampling": 0} if path.suffix.lower() in (".jpg", ".jpeg") else {}
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, Image.registered_extensions()[path.suffix.lower()], **options)


def write_pts(path: Path, points: np.ndarray) -> None:
    text = format_pts(points).encode()
    if path.exists() and path.read_bytes() != text:
        raise InputError(f"{path}: exists, and won't be overwritten, as it may be an annotation")
    with replacing(path) as file:
        file.write(text)


def _label(frame: int | None, index: int) -> str:
    if frame is not None:
        return f".frame{frame:06d}.track{index}"
    return f".face{index + 1}" if index else ""
