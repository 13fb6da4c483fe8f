"""The inputs of `predict`, from its arguments or a box file. Whatever a folder leaves out is named."""

import collections
import dataclasses
import itertools
import logging
import os
from pathlib import Path
from typing import Literal

import numpy as np

from facealign_jax.cli.outputs import is_output
from facealign_jax.core.drafts import is_draft
from facealign_jax.core.errors import InputError, attempt
from facealign_jax.data.boxes import read_box_csv
from facealign_jax.data.folders import list_folder
from facealign_jax.data.images import IMAGE_SUFFIXES, page_numbers
from facealign_jax.data.stills import Still
from facealign_jax.data.video import VIDEO_SUFFIXES, is_video

# Nobody expects a face from these, so they are passed over without a word.
_NO_PICTURES = """.aae .csv .db .ini .json .jsonl .log .mat .md .pts .py .safetensors .srt .tsv .txt .xlsx .xml
.xmp .yaml""".split()  # noqa: SIM905

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Input:
    """A picture, an image file with several pages, or a video.

    Attributes:
        boxes: From a box file, those of a run of its rows that share this picture.
        numbers: Each box's place among all those that the file has for the picture.
        lines: Each box's file and line, for messages.
    """

    kind: Literal["photo", "pages", "video"]
    still: Still
    boxes: tuple[np.ndarray, ...] = ()
    numbers: tuple[int, ...] = ()
    lines: tuple[str, ...] = ()

    def identity(self) -> str:
        """Changes if the input does."""
        try:
            status = self.still.path.stat()
            stamp: object = (status.st_size, status.st_mtime_ns, status.st_mode)
        except (OSError, ValueError):  # reading it will say why
            stamp = None
        return repr((self.still, stamp, [box.tolist() for box in self.boxes], self.numbers))


def listed_inputs(csv: Path) -> list[Input]:
    """Lists a box file's inputs, in the order of its rows."""
    inputs, counts = [], collections.Counter[Still]()
    for still, rows in itertools.groupby(read_box_csv(csv), lambda row: row.still):
        _, boxes, lines = zip(*rows, strict=True)
        numbers = tuple(range(counts[still], counts[still] + len(boxes)))
        inputs.append(Input("photo", still, boxes, numbers, lines))
        counts[still] += len(boxes)
    if not inputs:
        raise InputError(f"{csv}: no boxes")
    return inputs


def found_inputs(arguments: list[str], output_folders: list[Path]) -> list[Input]:
    """The photos, then the files with several pages, and then the videos."""
    paths: list[Path] = []
    for path in map(Path, arguments):
        paths += (
            _in_folder(path, [own.resolve() for own in output_folders]) if os.path.isdir(path) else [path]
        )
    inputs = [Input(_kind(path), Still(path)) for path in dict.fromkeys(paths)]
    return sorted(inputs, key=lambda each: ("photo", "pages", "video").index(each.kind))


def _in_folder(folder: Path, output_folders: list[Path]) -> list[Path]:
    (files, left_out), taken = list_folder(folder), []
    left_out = {path: cause for path, cause in left_out.items() if _may_hold_pictures(path)}
    for path in files:
        if is_output(path):
            if not any(map(path.resolve().is_relative_to, output_folders)):  # there, they are expected
                left_out[path] = "it is a drawing or a chip of ours; name it outright to align it"
        elif _is_media(path):
            taken.append(path)
        elif path.suffix.lower() not in _NO_PICTURES:
            left_out[path] = "it has no extension of an image or a video that can be read"
    for path, cause in sorted(left_out.items()):
        log.warning("%s: left out, as %s", path, cause)
    if not taken:
        raise InputError(f"{folder}: no images or videos in this folder")
    return taken


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES


def _may_hold_pictures(path: Path) -> bool:
    """False for what systems and tools hide in a folder, such as macOS's `._` files."""
    if not path.name.startswith("."):
        return True
    return os.path.isdir(path) or (_is_media(path) and not (path.name.startswith("._") or is_draft(path)))


def _kind(path: Path) -> Literal["photo", "pages", "video"]:
    if is_video(path):
        return "video"
    # A pipe can be read only once.
    pages = attempt(page_numbers, path) if os.path.isfile(path) else []
    return "pages" if isinstance(pages, list) and len(pages) > 1 else "photo"
