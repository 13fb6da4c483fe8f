"""One module a format. Each yields an `Annotation` a face, or an `InputError` in place of a bad one."""

import logging
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from facealign_jax.datasets.boxes import point_numbers
from facealign_jax.datasets.readers import coco, dlib_xml, foreign, helen, labelme, plain_csv, pts, wflw
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.datasets.tables import TABLE_SUFFIXES, read_columns
from facealign_jax.datasets.text import read_text
from facealign_jax.errors import InputError, attempt
from facealign_jax.files import list_folder

# Formats with a file for each face or image, and those that list many images in one file.
_LOOSE = {pts: ".pts", labelme: ".json", helen: ".txt"}
_LISTS = {".xml": dlib_xml, ".json": coco, ".txt": wflw} | dict.fromkeys(TABLE_SUFFIXES, plain_csv)

log = logging.getLogger(__name__)


class Source(NamedTuple):
    """One list file, or all the loose files of one format below the folder `root`."""

    reader: ModuleType
    root: Path
    files: list[Path]

    @property
    def is_list(self) -> bool:
        return self.reader not in _LOOSE

    @property
    def argument(self) -> str:
        """What names it outright on the command line."""
        return str(self.files[0]) if self.is_list else f"'{self.root / ('*' + _LOOSE[self.reader])}'"

    def read(self) -> list[Annotation | InputError]:
        arguments = self.files if self.is_list else (self.root, self.files)
        entries = attempt(lambda: list(self.reader.read(*arguments)))
        return [entries] if isinstance(entries, InputError) else entries


def find_sources(path: Path) -> list[Source]:
    """The annotations in a folder, the file that is named, or the loose files of a pattern such as `DIR/*.pts`."""
    if path.is_file():
        if cause := foreign.describe(path):
            raise InputError(f"{path}: {cause}")
        reader = _reader_of(path) or _LISTS.get(path.suffix.lower())
        if reader is None:
            raise InputError(f"{path}: give a folder, or a list in one of {', '.join(_LISTS)}")
        return [Source(reader, path.parent, [path])]
    root = path.parent if path.stem == "*" else path
    if not root.is_dir():
        raise InputError(f"{path}: no such data folder or file")
    files: dict[ModuleType, list[Path]] = {}
    others: dict[str, Path] = {}  # the first file of each other tool's format
    for file in (listed := list_folder(root).files):
        if cause := foreign.describe(file):
            others.setdefault(cause, file)
        elif reader := _reader_of(file):
            files.setdefault(reader, []).append(file)
    for cause, file in others.items():
        if not files:
            raise InputError(f"{file}: {cause}")
        log.warning("left out %s, as %s", file, cause)
    unknown = [file for file in listed if file.suffix.lower() in (".xml", ".json", *TABLE_SUFFIXES)]
    if not files and len(unknown) == 1:  # reading it will say what is wrong with it
        files[_LISTS[unknown[0].suffix.lower()]] = unknown
    for file in set(unknown).difference(others.values(), *files.values()):
        if attempt(_may_hold_points, file) is True:
            log.warning("left out %s, as its columns aren't image,x0,y0,... or image,nose_x,nose_y,...", file)
    loose = [Source(reader, root, files.pop(reader)) for reader in _LOOSE if reader in files]
    if root != path:
        return [source for source in loose if _LOOSE[source.reader] == path.suffix.lower()]
    return loose + [Source(reader, root, [file]) for reader, lists in files.items() for file in lists]


def _reader_of(file: Path) -> ModuleType | None:
    """Picks a reader by the content, so that notes, logs and box files are not taken for annotations."""
    readers = (pts, labelme, coco, dlib_xml, wflw, plain_csv, helen)
    return next((reader for reader in readers if attempt(reader.recognises, file) is True), None)


def _may_hold_points(file: Path) -> bool:
    """Whether it is a table with many numbers in a row, and none of the kinds that lie beside annotations."""
    if file.suffix.lower() not in TABLE_SUFFIXES or file.stem in ("boxes", "pose"):
        return False
    if isinstance(columns := attempt(read_columns, file), list) and point_numbers(columns):
        return False  # boxes or 3D shapes
    return bool(re.search(r"\d([,;|\t ]+-?\d+(\.\d+)?){5}", read_text(file, 4000).content))
